;; The sieve of Eratosthenes: loops over a large vector.
(define size 200000) ; or 100

(define (primes limit)
  (let ((is-prime (make-vector (+ limit 1) #t)))
    (do ((p 2 (+ p 1))) ((> (* p p) limit))
      (when (vector-ref is-prime p)
        (do ((multiple (* p p) (+ multiple p))) ((> multiple limit))
          (vector-set! is-prime multiple #f))))
    (do ((n limit (- n 1))
         (found '() (if (vector-ref is-prime n) (cons n found) found)))
        ((< n 2) found))))

(do ((limit size (- limit 1))
     (total 0 (+ total (length (primes limit)))))
    ((< limit (- size (quotient size 500))) (display total) (newline)))
