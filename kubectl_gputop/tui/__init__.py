"""The interactive screen of `--refresh`.

It shows the frames of the functions that it is handed, and knows nothing of how they are fetched.

Textual provides the terminal, the keys and the mouse, but the tables are drawn line by line on a canvas, and not with
its DataTable. A DataTable's cost grows with its rows, while the canvas draws only the visible lines that changed. With
8,000 rows at 200x50, refilling a DataTable for each frame took 92% of a core, and updating its cells took 13% and
stalled the screen. Drawing the visible lines took 2%.
"""
