;; Cuts, reverses and splices long-lived lists in place: `set-car!`, `set-cdr!` and the write barrier.
(define size 600) ; or 5

(define (numbers from count)
  (if (= count 0) '() (cons from (numbers (+ from 1) (- count 1)))))

(define (reverse-in-place! items)
  (let loop ((rest items) (done '()))
    (if (null? rest)
        done
        (let ((next (cdr rest)))
          (set-cdr! rest done)
          (loop next rest)))))

(define (last-cell items)
  (if (null? (cdr items)) items (last-cell (cdr items))))

;; Moves the back half of the first list, reversed, to the end of the second, with one new cell in place of an old one.
(define (pass-on! lists round)
  (let* ((from (car lists))
         (middle (list-tail from (quotient (length from) 2)))
         (back (reverse-in-place! (cdr middle))))
    (set-cdr! middle '())
    (set-car! middle (remainder (+ (car middle) round) 1000))
    (when (pair? back)
      (set-cdr! (last-cell (cadr lists)) (cons (+ (car back) 1) (cdr back))))))

(define (checksum lists)
  (let ((sum 0))
    (for-each (lambda (items) (for-each (lambda (n) (set! sum (remainder (+ (* sum 31) n) 1000003))) items)) lists)
    sum))

(define (destruc rounds)
  (let loop ((round 0) (lists (map (lambda (n) (numbers n size)) (numbers 0 10))))
    (if (= round rounds)
        lists
        (begin
          (do ((rest lists (cdr rest))) ((null? (cdr rest)))
            (pass-on! rest round))
          (loop (+ round 1) (reverse-in-place! lists))))))

(let ((lists (destruc (* size (+ 1 (quotient size 20))))))
  (write (list (map length lists) (checksum lists)))
  (newline))
