;; Takeuchi's function in continuation-passing style: closures, and tail calls of unknown procedures.
(define size 10) ; or 3

(define (tak x y z k)
  (if (not (< y x))
      (k z)
      (tak (- x 1) y z
           (lambda (a)
             (tak (- y 1) z x
                  (lambda (b)
                    (tak (- z 1) x y
                         (lambda (c) (tak a b c k)))))))))

(display (tak (* 3 size) (* 2 size) size (lambda (result) result)))
(newline)
