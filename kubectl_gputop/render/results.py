"""These names stand for the result types of the commands, until each command has a type of its own."""

from kubectl_gputop.model.reports import Report

Header = Report
JobList = Report
IdleList = Report
NodeList = Report
DeviceList = Report
CheckResult = Report
DoctorReport = Report
