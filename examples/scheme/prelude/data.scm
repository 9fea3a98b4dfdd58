;;; Equivalence, procedures, lists and vectors.

(define (not x) (not x))
(define-inline (eq? x y) (%eq? x y))
(define-inline (boolean? x) (or (eq? x #t) (eq? x #f)))
(define-inline (eqv? x y) (or (eq? x y) (and (flonum? x) (flonum? y) (%same-flonum? (%flonum x) (%flonum y)))))
(define (%same-flonum? x y) (if (= x y) (= (/ 1.0 x) (/ 1.0 y)) (not (or (= x x) (= y y)))))

(define (equal? x y)
  (cond ((eqv? x y) #t)
        ((pair? x) (and (pair? y) (equal? (%car x) (%car y)) (equal? (%cdr x) (%cdr y))))
        ((string? x) (and (string? y) (%same-string? x y)))
        ((vector? x)
         (and (vector? y)
              (= (%vector-length x) (%vector-length y))
              (let next ((i 0))
                (or (= i (%vector-length x)) (and (equal? (%vector-ref x i) (%vector-ref y i)) (next (+ i 1)))))))
        (else #f)))

;; Procedures

(define-inline (procedure? x) (%tag? x 3))
(define-inline (%arity procedure) (%type procedure 3))
(define %by-list 7)

;; A call comes here unless the procedure has just the arity of its arguments.
(define (%check-call f count)
  (cond ((not (procedure? f)) (%fail #f "not a procedure:" f))
        ((not (eq? (%arity f) %by-list)) (%wrong-count (%arity f) #f count))))

;; And a procedure that takes a list comes here first.
(define (%check-count arguments required has-rest)
  (let next ((rest arguments) (count 0))
    (cond ((and has-rest (eq? count required)))
          ((pair? rest) (next (%cdr rest) (+ count 1)))
          ((not (eq? count required)) (%wrong-count required has-rest count)))))

(define (%wrong-count required has-rest count)
  (let ((expected (string-append (if has-rest "at least " "") (%fixnum->string required 10))))
    (error (string-append "wrong number of arguments: expected " expected ", but got") count)))

;; The one optional argument in a rest list.
(define (%optional rest default)
  (cond ((null? rest) default)
        ((null? (%cdr rest)) (%car rest))
        (else (%fail #f "too many arguments:" (%cdr rest)))))

(define (apply f first . more)
  (let* ((arguments (let spread ((x first) (more more))
                      (if (null? more) (%append "apply" x '()) (cons x (spread (%car more) (%cdr more))))))
         (count (length arguments))
         (rest arguments))
    (define (next) (and (pair? rest) (let ((x (%car rest))) (set! rest (%cdr rest)) x)))
    (if (and (procedure? f) (< count %by-list) (= count (%arity f)))
        (%invoke f count (next) (next) (next) (next) (next) (next))
        (begin (%check-call f count) (%invoke f %by-list arguments #f #f #f #f #f)))))

;; Lists

(define-inline (null? x) (eq? x '()))
(define-inline (pair? x) (%tag? x 1))
(define-inline (cons x y) (%cons x y))
(define-inline (list . elements) elements)
(define-inline (%pair who x) (if (pair? x) x (%fail who "not a pair:" x)))
(define-inline (car x) (%car (%pair "car" x)))
(define-inline (cdr x) (%cdr (%pair "cdr" x)))
(define-inline (set-car! x y) (%set-car! (%pair "set-car!" x) y))
(define-inline (set-cdr! x y) (%set-cdr! (%pair "set-cdr!" x) y))
(define-inline (caar x) (car (car x)))
(define-inline (cadr x) (car (cdr x)))
(define-inline (cdar x) (cdr (car x)))
(define-inline (cddr x) (cdr (cdr x)))
(define-inline (caddr x) (car (cddr x)))
(define-inline (cdddr x) (cdr (cddr x)))
(define-inline (cadddr x) (car (cdddr x)))

;; Whether a list has another pair.
(define-inline (%more? who rest) (or (pair? rest) (if (null? rest) #f (%fail who "not a list; it ends in" rest))))

(define (list? x)
  (let race ((slow x) (fast x))
    (cond ((not (pair? fast)) (null? fast))
          ((not (pair? (%cdr fast))) (null? (%cdr fast)))
          (else (let ((slow (cdr slow)) (fast (cddr fast))) (and (not (eq? slow fast)) (race slow fast)))))))

(define (length list)
  (do ((rest list (%cdr rest)) (count 0 (+ count 1))) ((not (%more? "length" rest)) count)))

(define (reverse list)
  (do ((rest list (%cdr rest)) (result '() (cons (%car rest) result))) ((not (%more? "reverse" rest)) result)))

(define (%append who x y) (if (%more? who x) (cons (%car x) (%append who (%cdr x) y)) y))
(define-inline (append x y) (%append "append" x y))
(define (append . lists)
  (let join ((lists lists))
    (cond ((null? lists) '())
          ((null? (%cdr lists)) (%car lists))
          (else (append (%car lists) (join (%cdr lists)))))))

(define-inline (%count who n) (if (and (fixnum? n) (>= (%fixnum n) 0)) (%fixnum n) (%fail who "not a count:" n)))

(define (make-list count . fill)
  (let ((fill (%optional fill 0)))
    (do ((left (%count "make-list" count) (- left 1)) (result '() (cons fill result))) ((= left 0) result))))

(define (list-copy x) (if (pair? x) (cons (%car x) (list-copy (%cdr x))) x))
(define (list-tail list k)
  (do ((rest list (%cdr (%pair "list-tail" rest))) (left (%count "list-tail" k) (- left 1))) ((= left 0) rest)))
(define (list-ref list k) (%car (%pair "list-ref" (list-tail list k))))
(define (list-set! list k x) (%set-car! (%pair "list-set!" (list-tail list k)) x))

(define (memq x list) (and (%more? "memq" list) (if (eq? x (%car list)) list (memq x (%cdr list)))))
(define (memv x list) (and (%more? "memv" list) (if (eqv? x (%car list)) list (memv x (%cdr list)))))
(define (member x list . same?)
  (let ((same? (%optional same? equal?)))
    (let next ((rest list)) (and (%more? "member" rest) (if (same? x (%car rest)) rest (next (%cdr rest)))))))

(define (assq x list) (and (%more? "assq" list) (if (eq? x (caar list)) (%car list) (assq x (%cdr list)))))
(define (assv x list) (and (%more? "assv" list) (if (eqv? x (caar list)) (%car list) (assv x (%cdr list)))))
(define (assoc x list . same?)
  (let ((same? (%optional same? equal?)))
    (let next ((rest list)) (and (%more? "assoc" rest) (if (same? x (caar rest)) (%car rest) (next (%cdr rest)))))))

(define (%map f list) (if (%more? "map" list) (let ((x (f (%car list)))) (cons x (%map f (%cdr list)))) '()))
(define (%all-more? who lists) (or (null? lists) (and (%more? who (%car lists)) (%all-more? who (%cdr lists)))))
(define-inline (map f list) (%map f list))
(define (map f list . more)
  (let next ((lists (cons list more)))
    (if (%all-more? "map" lists) (let ((x (apply f (%map car lists)))) (cons x (next (%map cdr lists)))) '())))

(define (%for-each f list) (when (%more? "for-each" list) (f (%car list)) (%for-each f (%cdr list))))
(define-inline (for-each f list) (%for-each f list))
(define (for-each f list . more)
  (do ((lists (cons list more) (%map cdr lists))) ((not (%all-more? "for-each" lists)))
    (apply f (%map car lists))))

;; Vectors

(define-inline (vector? x) (%tag? x 5))
(define-inline (%vector who x) (if (vector? x) x (%fail who "not a vector:" x)))
(define-inline (%index who i length)
  (if (and (fixnum? i) (%below? i length)) (%fixnum i) (%fail who "index out of range:" i)))

(define-inline (vector-length v) (%vector-length (%vector "vector-length" v)))
(define-inline (vector-ref v i) (%vector-ref v (%index "vector-ref" i (%vector-length (%vector "vector-ref" v)))))
(define-inline (vector-set! v i x)
  (%vector-set! v (%index "vector-set!" i (%vector-length (%vector "vector-set!" v))) x))

;; The start and end that a procedure's last arguments give, which both are optional.
(define (%start who range length) (if (null? range) 0 (%index who (%car range) (+ (%end who range length) 1))))
(define (%end who range length) (%index who (if (null? range) length (%optional (%cdr range) length)) (+ length 1)))

(define (%fill! v x start end) (do ((i start (+ i 1))) ((= i end) v) (%vector-set! v i x)))
(define (make-vector count . fill)
  (let ((v (%make-vector (%count "make-vector" count))) (fill (%optional fill 0)))
    (if (eq? fill 0) v (%fill! v fill 0 (%vector-length v)))))

(define (vector-fill! v x . range)
  (let ((length (%vector-length (%vector "vector-fill!" v))))
    (%fill! v x (%start "vector-fill!" range length) (%end "vector-fill!" range length))
    (if #f #f)))

(define (list->vector list)
  (let ((v (%make-vector (length list))))
    (do ((rest list (cdr rest)) (i 0 (+ i 1))) ((= i (%vector-length v)) v)
      (%vector-set! v i (car rest)))))

(define (vector->list v . range)
  (let* ((length (%vector-length (%vector "vector->list" v))) (start (%start "vector->list" range length)))
    (do ((i (%end "vector->list" range length) (- i 1)) (result '() (cons (%vector-ref v (- i 1)) result)))
        ((= i start) result))))

(define (vector-copy v . range)
  (let* ((length (%vector-length (%vector "vector-copy" v)))
         (start (%start "vector-copy" range length))
         (copy (%make-vector (- (%end "vector-copy" range length) start))))
    (do ((i 0 (+ i 1))) ((= i (%vector-length copy)) copy)
      (%vector-set! copy i (%vector-ref v (+ start i))))))

(define-inline (vector . elements) (list->vector elements))
(define (vector-append . vectors) (list->vector (apply append (map vector->list vectors))))
(define (vector-map f v . more) (list->vector (apply map f (map vector->list (cons v more)))))
(define (vector-for-each f v . more) (apply for-each f (map vector->list (cons v more))))
