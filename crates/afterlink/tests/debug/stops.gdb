# Stops at every line and function of the subject, and prints the frames and variables of each stop.
set print address off
set print entry-values no
set print frame-arguments all
set print frame-info location
set width 0
