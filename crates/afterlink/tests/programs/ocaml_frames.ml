(* The collector finds each OCaml frame by its return address. The C runtime can move. *)
(*@ build native: ocamlopt *)
(*@ build native-stripped: ocamlopt => strip *)
(*@ input: nm $FILE =~ camlProgram__frametable *)
(*@ pinned: camlProgram__entry *)
(*@ moved: caml_oldify_one *)

let rec build depth =
  if depth = 0 then (Gc.full_major (); [])
  else
    let text = string_of_int depth in
    text :: build (depth - 1)

let () =
  let all = Sys.argv.(1) = "all" in
  let length text = if all && text = "77" then raise Exit else String.length text in
  let add sum text = sum + (try length text with Exit -> Gc.compact (); 1000) in
  print_int (List.fold_left add 0 (build 5000));
  print_newline ()
