;; Counts the ways to place queens that do not attack each other: backtracking over short lists.
(define size 13) ; or 5

(define (rows n)
  (do ((row n (- row 1)) (result '() (cons row result))) ((= row 0) result)))

(define (safe? row distance placed)
  (or (null? placed)
      (and (not (= (car placed) (+ row distance)))
           (not (= (car placed) (- row distance)))
           (safe? row (+ distance 1) (cdr placed)))))

(define (place untried passed placed)
  (cond ((pair? untried)
         (+ (if (safe? (car untried) 1 placed)
                (place (append (cdr untried) passed) '() (cons (car untried) placed))
                0)
            (place (cdr untried) (cons (car untried) passed) placed)))
        ((null? passed) 1)
        (else 0)))

(display (place (rows size) '() '()))
(newline)
