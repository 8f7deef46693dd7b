(import (rnrs))

(define cleanups 0)
(define (say value) (display value) (newline) (flush-output-port (current-output-port)))
(define (tree depth) (if (zero? depth) '() (cons (tree (- depth 1)) (tree (- depth 1)))))
(define (size tree) (if (null? tree) 1 (+ 1 (size (car tree)) (size (cdr tree)))))
(define (descend depth) (if (zero? depth) 0 (+ 1 (descend (- depth 1)))))

(define (parse text depth)
  (dynamic-wind
    values
    (lambda () (+ 1 (if (zero? depth) (string->number text) (parse text (- depth 1)))))
    (lambda () (set! cleanups (+ cleanups 1)))))

(define (attempt text) (guard (condition (#t -1)) (parse text 3)))
(define (sum count term) (do ((i 0 (+ i 1)) (total 0 (+ total (term i)))) ((= i count) total)))

(say (sum 2000 (lambda (i) (attempt (number->string i)))))
(case (string->symbol (cadr (command-line)))
  ((errors)
   (say (attempt "x"))
   (let ((again (call/cc values)))
     (when (procedure? again) (again 1)))
   (say cleanups))
  ((collect) (say (sum 20 (lambda (i) (size (tree 16))))))
  ;; Both implementations grow the stack.
  ((overflow) (say (descend 1000000)))
  ((crash) (parse "x" 3)))
