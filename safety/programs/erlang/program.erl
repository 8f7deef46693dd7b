-module(program).
-export([main/1]).

tree(0) -> [];
tree(Depth) -> [tree(Depth - 1), tree(Depth - 1)].

count(Node) -> 1 + lists:sum([count(Child) || Child <- Node]).

parse(Text, 0) -> list_to_integer(Text);
parse(Text, Depth) -> parse(Text, Depth - 1) + 1.

say(Value) -> io:format("~p~n", [Value]).

%% Runs Action in a process of its own, and returns why that ended.
outcome(Action, Options) ->
    {_, Monitor} = spawn_opt(fun() -> exit(Action()) end, [monitor | Options]),
    receive {'DOWN', Monitor, _, _, Reason} -> Reason end.

main([Scenario]) ->
    say(lists:sum([parse(integer_to_list(I), 3) || I <- lists:seq(1, 2000)]) + count(tree(10))),
    run(Scenario),
    halt().

run(work) -> ok;
run(errors) -> say([catch binary_to_term(<<"x">>), catch ets:lookup(missing, 1), catch re:run("a", "(")]);
run(collect) -> say([outcome(fun() -> count(tree(16)) end, [{fullsweep_after, 0}]) || _ <- lists:seq(1, 5)]);
%% A stack grows on the heap of its process.
run(overflow) -> say(outcome(fun() -> parse("1", 1000000) end, []));
run(backtrace) -> try parse("x", 3) catch error:badarg:Trace -> say(Trace) end;
run(crash) -> halt("not a number").
