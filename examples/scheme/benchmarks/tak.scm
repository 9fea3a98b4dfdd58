;; Takeuchi's function: calls with three arguments, one in four of them a tail call.
(define size 11) ; or 3

(define (tak x y z)
  (if (not (< y x))
      z
      (tak (tak (- x 1) y z) (tak (- y 1) z x) (tak (- z 1) x y))))

(display (tak (* 3 size) (* 2 size) size))
(newline)
