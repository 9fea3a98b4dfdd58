;; Fixnums and flonums. `hide` keeps the compiler from knowing a kind.
(define (show . values) (write values) (newline))
(define (hide x) (car (list x)))

(show (+) (*) (+ 1 2 3) (- 5) (- 5 1 1) (* 2 3 4) (/ 12 2 3) (/ 1 4) (/ 2.0) (- 0.0) (+ 1 0.5) (* 1.5 2))
(show (apply + '(1 2.5)) (apply - '(1)) (apply * '(2 3)) (apply / '(9 3)) (apply < '(1 2 3)) (< 1 2 2) (<= 1 2 2) (= 1 1.0 1))

;; Each version of a formula: for fixnums, for flonums, and for a mixture.
(define (formula a b) (- (* a (+ b 1)) (/ a b)))
(define (order a b) (list (= a b) (< a b) (> a b) (<= a b) (>= a b)))
(show (map formula '(6 6.0 6 6.0 3) '(2 2.0 2.0 2 2)))
(show (map order '(1 2.0 1 +nan.0) '(2 1.0 1.0 +nan.0)))
(show (* 0.5 (hide 3)) (* 0.5 (hide 3.0)) (+ (hide 1.5) 1) (if (< (hide 0.5) 1) 'less 'more))
(show (do ((i 0 (+ i 1)) (x 1.0 (* x 1.5))) ((= i 4) x)))

(show (map quotient '(7 -7 7 -7) '(2 2 -2 -2)) (map remainder '(7 -7 7 -7) '(2 2 -2 -2)) (map modulo '(7 -7 7 -7 6) '(2 2 -2 -2 -3)))
(show (gcd) (gcd 12 -18) (lcm) (lcm 4 -6) (lcm 0 3) (abs -3) (abs -2.5) (min 3 1 2) (max 1 2.0) (max 3 2.0) (square -4))
(show (map floor '(-2.5 3)) (map ceiling '(-2.5 2.1)) (map round '(2.5 3.5 -2.6)) (map truncate '(-2.7 2.7)))
(show (sqrt 16) (sqrt 0) (sqrt 2) (sqrt 2.25) (expt 3 5) (expt 2 -2) (expt -1 -3) (expt 2.0 3) (expt 4 0.5) (expt 0 0))
(show (exp 0.0) (log 1.0) (log 8 2) (sin 0.0) (cos 0.0) (tan 0.0) (asin 0.0) (acos 1.0) (atan 1) (atan 1 -1))
(show (exact 3.0) (inexact 3) (exact->inexact -1) (inexact->exact -4.0))
(for-each (lambda (test) (show (map test '(1 1.0 1.5 +inf.0 a)))) (list number? real? rational? integer? exact-integer?))
(for-each (lambda (test) (show (map test '(0 -1.5 +inf.0 +nan.0))))
          (list exact? inexact? zero? positive? negative? nan? finite? infinite?))
(show (map even? '(0 -3)) (map odd? '(0 -3)) (eqv? 1 1.0) (eqv? 1.5 (hide 1.5)) (eqv? 0.0 -0.0))

(show 0.1 (+ 0.1 0.2) 100.0 1e9 1e10 1.5e21 0.001 1e-4 -123.456 1.7976931348623157e308 (/ -1.0 0.0) (/ 0.0 0.0))
(show (number->string -255 16) (number->string 5 2) (number->string 0) (number->string 2.5))
(show (map string->number '("42" "-7" "+1.5" "1e3" ".5" "-inf.0" "" "-" "." "1x" "1e" "inf" "0x1")) (string->number "fF" 16))

;; Both ends of the range, whichever width a fixnum has.
(define (attempt thunk) (guard (e ((error-object? e) (error-object-message e))) (thunk)))
(define half (let double ((n 1)) (guard (e (#t n)) (double (* n 2)))))
(define most (+ half (- half 1)))
(define least (- -1 most))
(show (and (member (number->string most) '("536870911" "2305843009213693951")) #t) (= least (string->number (number->string least))))
(show (map attempt (list (lambda () (+ most 1)) (lambda () (- least 1)) (lambda () (* half 2)) (lambda () (- least)))))
(show (map attempt (list (lambda () (abs least)) (lambda () (quotient least -1)) (lambda () (exact 1e19)) (lambda () (expt 2 61)))))
(show (map attempt (list (lambda () (/ 1 0)) (lambda () (modulo 1 (hide 0))) (lambda () (remainder least -1)))))
(show (max 1 +nan.0) (max +nan.0 1) (min 1.5 +nan.0) (min +nan.0 1.5) (max 1 +nan.0 2))
(show (map string->number '("#xff" "#B-101" "#o17" "#d1.5" "#x" "#x#x1" "#q1")) (string->number "#d10" 16))
