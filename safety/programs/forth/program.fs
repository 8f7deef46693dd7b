\ Gforth makes native code by copying pieces of its own interpreter.
: descend ( n depth -- n' ) dup if 1- recurse 1+ else drop then ;
: work ( -- n ) 0 2000 0 do i 3 descend + loop ;
: checked ( -- ) s" x" s>number? 0= abort" not a number" 2drop ;
: attempt ( xt -- ) catch . cr ;

work . cr
: missing s" missing" included ;
: bottomless 0 -1 descend ;
: wild 0 @ ;
: infinite 1 0 / ;

: errors ['] checked attempt ['] missing attempt ;
: overflow ['] bottomless attempt ;
: signal ['] wild attempt ['] infinite attempt ;
: crash checked ;
next-arg evaluate bye
