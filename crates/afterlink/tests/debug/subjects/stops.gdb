# Stops at every line and function of the subject, and prints the frames and variables of each stop.
set print address off
set print entry-values no
set print frame-arguments all
set filename-display basename
set width 0

set $line = 14
while $line <= 95
  eval "break subject.c:%d", $line
  set $line++
end
set $line = 6
while $line <= 16
  eval "break leaves.c:%d", $line
  set $line++
end
break clamp
break early
break mix
break smaller
break twin_two

commands 1-$bpnum
  silent
  echo @stop\n
  backtrace
  info locals
  echo scale =\040
  output scale
  echo \n@end\n
  continue
end
run 12
echo @hits\n
info breakpoints
