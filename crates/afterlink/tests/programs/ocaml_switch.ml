(* A function with a jump table has labels, but the addresses in its frame table are not labels. *)
(*@ build native: ocamlopt *)
(*@ build native-stripped: ocamlopt => strip *)
(*@ build no-exports: ocamlopt -ccopt -Wl,--no-export-dynamic => strip *)
(*@ input: objdump -d $FILE =~ <camlProgram__build_\d+>:(;[^;]+){1,60} jmp .%r *)
(*@ [native native-stripped] moved: caml_oldify_one *)
(*@ [no-exports] refused: looks code up by address *)

let rec build depth =
  match depth mod 6 with
  | _ when depth = 0 -> Gc.full_major (); []
  | 0 -> "zero" :: build (depth - 1)
  | 1 -> string_of_int depth :: build (depth - 1)
  | 2 -> String.make 3 'x' :: build (depth - 1)
  | 3 -> List.rev (build (depth - 1))
  | 4 -> "four" :: "more" :: build (depth - 1)
  | _ -> build (depth - 1)

let () =
  print_int (String.length (String.concat Sys.argv.(1) (build 500)));
  print_newline ()
