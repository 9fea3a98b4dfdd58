;; Five bodies under gravity: flonums in vectors, with generic arithmetic.
(define size 300000) ; or 2

;; A body is its position, its velocity and its mass.
(define bodies
  (vector (vector 0.0 0.0 0.0 0.0 0.0 0.0 40.0)
          (vector 5.0 0.0 0.1 0.0 2.8 0.0 0.04)
          (vector 0.0 9.5 -0.4 -2.0 0.0 0.01 0.01)
          (vector -19.0 0.0 0.2 0.0 -1.45 0.0 0.002)
          (vector 0.0 -30.0 0.3 1.15 0.0 -0.03 0.002)))

(define (mass body) (vector-ref body 6))
(define (offset a b axis) (- (vector-ref a axis) (vector-ref b axis)))
(define (add! body field change) (vector-set! body field (+ (vector-ref body field) change)))

(define (for-each-two visit)
  (do ((i 0 (+ i 1))) ((= i (vector-length bodies)))
    (do ((j (+ i 1) (+ j 1))) ((= j (vector-length bodies)))
      (visit (vector-ref bodies i) (vector-ref bodies j)))))

(define (advance! dt)
  (for-each-two
   (lambda (a b)
     (let* ((dx (offset a b 0)) (dy (offset a b 1)) (dz (offset a b 2))
            (squared (+ (* dx dx) (* dy dy) (* dz dz)))
            (pull (/ dt (* squared (sqrt squared))))
            (on-a (- (* pull (mass b))))
            (on-b (* pull (mass a))))
       (add! a 3 (* dx on-a)) (add! a 4 (* dy on-a)) (add! a 5 (* dz on-a))
       (add! b 3 (* dx on-b)) (add! b 4 (* dy on-b)) (add! b 5 (* dz on-b)))))
  (do ((i 0 (+ i 1))) ((= i (vector-length bodies)))
    (let ((body (vector-ref bodies i)))
      (do ((axis 0 (+ axis 1))) ((= axis 3))
        (add! body axis (* dt (vector-ref body (+ axis 3))))))))

(define (squares x y z) (+ (* x x) (* y y) (* z z)))

(define (energy)
  (let ((total 0.0))
    (vector-for-each
     (lambda (body)
       (set! total (+ total (* 0.5 (mass body) (squares (vector-ref body 3) (vector-ref body 4) (vector-ref body 5))))))
     bodies)
    (for-each-two
     (lambda (a b)
       (set! total (- total (/ (* (mass a) (mass b)) (sqrt (squares (offset a b 0) (offset a b 1) (offset a b 2))))))))
    total))

(display (energy))
(newline)
(do ((step 0 (+ step 1))) ((= step size))
  (advance! 0.01))
(display (energy))
(newline)
