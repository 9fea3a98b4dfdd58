;; `spawn`, `send` and `receive`. What this prints does not depend on the scheduling.
(define (show . values) (write values) (newline))
(define main (self))

(send main 'first)
(send main 'second)
(let* ((a (receive)) (b (begin (send main 'third) (receive))) (c (receive)))
  (show a b c (process? main) (process? 'main) main))

;; A chain, in which each process adds to a list.
(define (link number next) (spawn (lambda () (send next (cons number (receive))))))
(send (do ((n 0 (+ n 1)) (next main (link n next))) ((= n 5) next)) '())
(show (receive))

;; Each sender's messages arrive in order, and all senders make the same symbols.
(define (sender number)
  (spawn (lambda ()
           (do ((i 0 (+ i 1))) ((= i 3))
             (send main (cons number (string->symbol (string-append "m" (number->string i)))))
             (yield)))))
(for-each sender '(0 1 2))
(define got (make-vector 3 '()))
(do ((i 0 (+ i 1))) ((= i 9))
  (let ((message (receive)))
    (vector-set! got (car message) (cons (cdr message) (vector-ref got (car message))))))
(show (vector-ref got 0) (equal? (vector-ref got 0) (vector-ref got 1)) (equal? (vector-ref got 1) (vector-ref got 2)))

;; A process knows itself, catches its own errors, and can be sent to after its end.
(define child (spawn (lambda () (send main (guard (e (#t (list e (self)))) (raise (receive)))))))
(send child 'thrown)
(let ((reply (receive)))
  (show (car reply) (eq? (cadr reply) child)))
(yield)
(send child 'unread)

;; One that never waits is preempted, and does not outlast the program.
(spawn (lambda () (send main 'spinning) (let spin () (spin))))
(show (receive))
