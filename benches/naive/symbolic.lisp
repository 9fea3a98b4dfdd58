; Lists and symbols: differentiates, simplifies and evaluates a formula, sorts a list, and places queens.

(define (not x) (if x #f #t))
(define (null? x) (eq? x '()))
(define (second x) (car (cdr x)))
(define (third x) (car (cdr (cdr x))))
(define (list3 a b c) (cons a (cons b (cons c '()))))

(define (equal? a b)
  (if (and (pair? a) (pair? b))
      (and (equal? (car a) (car b)) (equal? (cdr a) (cdr b)))
      (eq? a b)))

(define (lookup key table)
  (if (eq? key (car (car table))) (cdr (car table)) (lookup key (cdr table))))

(define (make-sum a b)
  (cond ((eq? a 0) b)
        ((eq? b 0) a)
        ((and (fixnum? a) (fixnum? b)) (+ a b))
        ((equal? a b) (make-product 2 a))
        (#t (list3 '+ a b))))

(define (make-product a b)
  (cond ((or (eq? a 0) (eq? b 0)) 0)
        ((eq? a 1) b)
        ((eq? b 1) a)
        ((and (fixnum? a) (fixnum? b)) (* a b))
        (#t (list3 '* a b))))

(define (derive e x)
  (cond ((fixnum? e) 0)
        ((symbol? e) (if (eq? e x) 1 0))
        ((eq? (car e) '+) (make-sum (derive (second e) x) (derive (third e) x)))
        (#t (make-sum (make-product (second e) (derive (third e) x))
                      (make-product (derive (second e) x) (third e))))))

(define (evaluate e table)
  (cond ((fixnum? e) e)
        ((symbol? e) (lookup e table))
        (#t (let ((a (evaluate (second e) table)) (b (evaluate (third e) table)))
              (remainder (if (eq? (car e) '+) (+ a b) (* a b)) 1000003)))))

(define (calculus seed)
  (let ((e '(* (* (+ (* 3 (* x x)) (* y x)) (+ (* x (* z x)) 5)) (* (+ x y) (+ (* x y) (* 7 z)))))
        (table (list3 (cons 'z 11) (cons 'y (+ seed 1)) (cons 'x seed))))
    (evaluate (derive (derive (derive (derive e 'x) 'y) 'x) 'x) table)))

(define (random-list n seed)
  (if (= n 0) '() (cons seed (random-list (- n 1) (remainder (+ (* seed 75) 74) 65537)))))

(define (alternate items)
  (if (or (null? items) (null? (cdr items))) items (cons (car items) (alternate (cdr (cdr items))))))

(define (merge a b)
  (cond ((null? a) b)
        ((null? b) a)
        ((< (car b) (car a)) (cons (car b) (merge a (cdr b))))
        (#t (cons (car a) (merge (cdr a) b)))))

(define (sort items)
  (if (or (null? items) (null? (cdr items)))
      items
      (merge (sort (alternate items)) (sort (alternate (cdr items))))))

(define (digest items sum)
  (if (null? items) sum (digest (cdr items) (remainder (+ (* sum 31) (car items)) 1000003))))

(define (safe? column distance placed)
  (or (null? placed)
      (and (not (= (car placed) column))
           (not (= (car placed) (+ column distance)))
           (not (= (car placed) (- column distance)))
           (safe? column (+ distance 1) (cdr placed)))))

(define (queens size left placed)
  (if (= left 0)
      1
      (let ((count 0))
        (for (column 0 size)
          (if (safe? column 1 placed)
              (set! count (+ count (queens size (- left 1) (cons column placed))))
              #f))
        count)))

(define (start)
  (let ((formulas 0) (sorted 0) (boards 0))
    (for (round 0 1000)
      (set! formulas (+ formulas (region (calculus round))))
      (set! sorted (+ sorted (region (digest (sort (random-list 200 round)) 0))))
      (set! boards (+ boards (region (queens 6 6 '())))))
    (print formulas)
    (print sorted)
    (print boards)))
