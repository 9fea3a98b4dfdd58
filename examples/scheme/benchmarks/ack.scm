;; Ackermann's function: recursion that is often thousands deep.
(define size 11) ; or 2

(define (ack m n)
  (cond ((= m 0) (+ n 1))
        ((= n 0) (ack (- m 1) 1))
        (else (ack (- m 1) (ack m (- n 1))))))

(display (ack 3 size))
(newline)
