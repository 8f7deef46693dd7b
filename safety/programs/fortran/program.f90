program main
  implicit none
  character(16) :: scenario, text
  integer :: i, total, status

  total = 0
  do i = 1, 2000
    write (text, '(i0)') i
    total = total + parse(text, 3, .false.) + int(1000 / real(i))
  end do
  print *, total
  flush (6)
  call get_command_argument(1, scenario)
  select case (scenario)
  case ('errors')
    read (scenario, *, iostat=status) i
    print *, status
    open (10, file='missing', status='old', iostat=status, iomsg=text)
    print *, status, text
  case ('overflow')
    print *, parse('1', huge(i), .false.)
  case ('signal')
    print *, 1 / real(command_argument_count() - 1)
  case ('backtrace')
    print *, parse('1', 3, .true.)
  case ('crash')
    print *, parse('x', 3, .false.)
  end select

contains

  recursive integer function parse(digits, depth, trace) result(number)
    character(*), intent(in) :: digits
    integer, intent(in) :: depth
    logical, intent(in) :: trace
    if (depth > 0) then
      number = mod(parse(digits, depth - 1, trace), 997) + 1
    else
      if (trace) call backtrace
      read (digits, *) number
    end if
  end function
end program
