(defvar *cleanups* 0)

(defun tree (depth) (if (zerop depth) nil (cons (tree (1- depth)) (tree (1- depth)))))
(defun size (tree) (if tree (+ 1 (size (car tree)) (size (cdr tree))) 1))
(defun descend (depth) (1+ (descend (1+ depth))))

(defun parse (text depth)
  (unwind-protect (if (zerop depth) (parse-integer text) (1+ (parse text (1- depth))))
    (incf *cleanups*)))

(defmacro attempt (form)
  `(handler-case ,form (serious-condition (condition) (type-of condition))))

(defun main ()
  (print (loop for i below 2000 sum (attempt (parse (princ-to-string i) 3))))
  (print (size (tree 10)))
  (finish-output)
  (case (intern (string-upcase (car (last #+sbcl sb-ext:*posix-argv* #+ecl (ext:command-args)))) :keyword)
    (:errors (print (list (attempt (parse "x" 3)) (attempt (size *cleanups*)) *cleanups*)))
    (:collect (print (loop repeat 10 for kept = (tree 14) do #+sbcl (sb-ext:gc) #+ecl (ext:gc t) sum (size kept))))
    (:overflow (print (attempt (descend 0))))
    (:signal (print (attempt (/ 1d0 (read-from-string "0d0")))))
    (:crash (parse "x" 3)))
  (terpri))
