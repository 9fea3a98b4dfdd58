;; Symbolic differentiation: symbols, `map` and short-lived lists.
(define size 3000000) ; or 2

(define (deriv term)
  (if (pair? term)
      (case (car term)
        ((+ -) (cons (car term) (map deriv (cdr term))))
        ((*) (list '* term (cons '+ (map (lambda (factor) (list '/ (deriv factor) factor)) (cdr term)))))
        ((/) (let ((top (cadr term)) (bottom (caddr term)))
               (list '/ (list '- (list '* (deriv top) bottom) (list '* top (deriv bottom))) (list '* bottom bottom))))
        (else 'unknown))
      (if (eq? term 'x) 1 0)))

(do ((left size (- left 1))
     (result #f (deriv '(+ (* 3 x x) (* a x x) (/ (- x 1) (* b x)) 5))))
    ((= left 0) (write result) (newline)))
