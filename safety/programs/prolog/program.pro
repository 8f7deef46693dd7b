parse(Codes, 0, Number) :- !, number_codes(Number, Codes).
parse(Codes, Depth, Number) :- Next is Depth - 1, parse(Codes, Next, Inner), Number is Inner + 1.

attempt(Goal) :- catch(Goal, error(Problem, _), (functor(Problem, Name, _), write(Name), nl)).

scenario(work).
scenario(errors) :- attempt(parse([0'x], 3, _)), attempt(_ is 1 // 0), attempt(call(missing)).
scenario(overflow) :- parse([0'1], 100000000, _).

main :-
    findall(Number, (between(1, 2000, I), number_codes(I, Codes), parse(Codes, 3, Number)), Numbers),
    sum_list(Numbers, Total), write(Total), nl, flush_output,
    argument_list([Name]), scenario(Name), halt.

:- initialization(main).
