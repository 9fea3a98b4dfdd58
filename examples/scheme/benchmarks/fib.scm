;; Fibonacci numbers by double recursion: calls and fixnums.
(define size 40) ; or 12

(define (fib n)
  (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))

(display (fib size))
(newline)
