;; The special forms, procedures and closures.
(import (scheme base) (scheme write))

(define (show . values) (write values) (newline))

#| A block #| that nests |# |#
(show 'a #;skipped '(1 . (2 3)) '(1 . 2) '#(1 "s" #\c (x)) #true #x-1F ''q)
(show (if #f 1 2) (if '() 1 2) (if 0 1 2) (if 0.0 1 2) (and) (or) (and 1 2) (and 1 #f 2) (or #f 3) (or #f #f))
(show (when 1 2 3) (unless #f 4) (begin 5 6) (not 0) (not #f))

(define x 'outer)
(show (let ((x 1) (y x)) (list x y)) (let* ((x 1) (x (+ x 1)) (y x)) y) (let () x))
(show (letrec ((even? (lambda (n) (or (= n 0) (odd? (- n 1))))) (odd? (lambda (n) (and (> n 0) (even? (- n 1))))))
        (list (even? 10) (odd? 10))))
(show (letrec* ((a 1) (b (+ a 1)) (f (lambda () c)) (c (* b 10))) (f)))
(show (let loop ((n 3) (result '())) (if (= n 0) result (loop (- n 1) (cons n result))))
      (let sum ((n 4)) (if (= n 0) 0 (+ n (sum (- n 1)))))
      (let x ((y x)) y))
(show (do ((i 0 (+ i 1)) (same 7) (all '() (cons i all))) ((= i 3) 'ignored (cons same all))))

(define (classify n)
  (cond ((assv n '((1 . one))) => cdr)
        ((and (> n 10) n))
        ((< n 0) 'ignored 'negative)
        (else 'small)))
(show (map classify '(1 11 -1 5)))

(define (kind x)
  (case x
    ((1 2.5 #\c) 'atom)
    ((a b) => list)
    (() 'never)
    ((() #t) 'constant)
    (else => vector)))
(show (map kind '(1 2.5 #\c b () #t 1.0)))

;; Keywords and built-in procedures are ordinary names, and the forms do not depend on what those mean.
(show (let ((if list) (car cdr) (else #f) (eqv? #f)) (if (car '(1 2)) (cond (else 1) (#t 2)) (case 1.5 ((1.5) 3)))))
(define (square x) 'mine)
(show (square 2) (expt 2 4))

;; Rest arguments and apply, around the number of arguments that go as a list.
(define (rest a . more) (list a more))
(define (six a b c d e f) (list f a))
(define (eight a b c d e f g h) (list h a))
(define (call f . arguments) (apply f arguments))
(show (rest 1) (rest 1 2 3) (call rest 1 2) ((lambda all all)) (call six 1 2 3 4 5 6) (call eight 1 2 3 4 5 6 7 8))
(show ((car (list eight)) 1 2 3 4 5 6 7 8) (apply + 1 2 '(3 4)) (apply list '()) (apply apply (list cons 1 '(2))))
(show (let* ((given (list 1 2)) (got (apply (lambda all all) given))) (list (equal? given got) (eq? given got))))

;; Closures share what they assign, and each round of a loop has variables of its own.
(define (make-counter)
  (let ((count 0))
    (define (next!) (set! count (+ count 1)) count)
    (define (peek) count)
    (cons next! peek)))
(let ((a (make-counter)) (b (make-counter)))
  ((car a)) ((car a)) ((car b))
  (show ((cdr a)) ((cdr b))))
(show (do ((i 0 (+ i 1)) (all '() (cons (lambda () (set! i (* i 10)) i) all))) ((= i 3) (map (lambda (f) (f)) all))))

(define (ring label)
  (define (first) (list label second))
  (define (second) (list 'second first))
  first)
(let ((first (ring 'first)))
  (show (car (first)) (car ((cadr (first)))) (eq? first (cadr ((cadr (first)))))))

(define (wide a b c d e f g h i j k l m n o p q r s t u v w x y z)
  (define (total depth) (if (= depth 0) (+ a b c d e f g h i j k l m n o p q r s t u v w x y z) (+ 1 (total (- depth 1)))))
  (total 2))
(show (wide 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1.5))

;; A variable may change its kind, and a procedure its definition.
(define (drift n) (let ((x 0)) (do ((i 0 (+ i 1))) ((= i n) x) (set! x (if (= i 2) 'done (+ x 0.5))))))
(show (drift 0) (drift 2) (drift 3))
(define (version) 1)
(define (current) (version))
(define old version)
(show (current))
(define (version) 2)
(show (current) (old))
(set! version (lambda () 3))
(show (current))
