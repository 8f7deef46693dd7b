type tree = Leaf | Node of tree * tree

let rec tree depth = if depth = 0 then Leaf else Node (tree (depth - 1), tree (depth - 1))
let rec size = function Leaf -> 1 | Node (left, right) -> 1 + size left + size right
let rec parse text depth = if depth = 0 then int_of_string text else parse text (depth - 1) + 1
let attempt text = try parse text 3 with Failure _ -> -1
let say number = Printf.printf "%d\n%!" number

let () =
  Printexc.record_backtrace true;
  say (List.fold_left ( + ) (size (tree 15)) (List.init 2000 (fun i -> attempt (string_of_int i))));
  match Sys.argv.(1) with
  | "errors" -> say (attempt "x"); (try say [| 1 |].(Array.length Sys.argv) with Invalid_argument _ -> say 0)
  | "collect" ->
      let kept = List.init 20 (fun _ -> let made = tree 13 in Gc.compact (); made) in
      List.iter (fun made -> say (size made)) kept
  | "overflow" -> ( try say (parse "1" max_int) with Stack_overflow -> say 0)
  | "signal" -> (
      Sys.set_signal Sys.sigalrm (Signal_handle (fun _ -> raise Exit));
      try
        ignore (Unix.setitimer ITIMER_REAL { it_interval = 0.; it_value = 0.01 });
        while true do ignore (size (tree 10)) done
      with Exit -> say 0)
  | "backtrace" -> ( try say (parse "x" 3) with Failure _ -> Printexc.print_backtrace stdout)
  | "crash" -> say (parse "x" 3)
  | _ -> ()
