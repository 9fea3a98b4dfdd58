;; Makes up a text, counts its words in a tree, and lists the commonest: strings, characters and symbols.
(define size 400000) ; or 12

(define seed 1)
(define (random-below n)
  (set! seed (remainder (+ (* seed 421) 54773) 259200))
  (quotient (* seed n) 259200))

(define syllables '#("ka" "lo" "mi" "ne" "su" "tra" "vo" "zen" "ph" "ua" "Ri" "Do"))

(define (make-word)
  (do ((left (random-below 4) (- left 1))
       (word " " (string-append (vector-ref syllables (random-below 12)) word)))
      ((< left 0) word)))

(define (make-line count)
  (do ((left count (- left 1)) (words '() (cons (make-word) words))) ((= left 0) (apply string-append words))))

(define (for-each-word visit text)
  (let scan ((start 0) (end 0))
    (cond ((= end (string-length text)))
          ((char-alphabetic? (string-ref text end)) (scan start (+ end 1)))
          (else (visit (list->string (map char-downcase (string->list (substring text start end)))))
                (scan (+ end 1) (+ end 1))))))

;; A node is a word, its symbol, its count and two children.
(define (count! node word)
  (cond ((not node) (vector word (string->symbol word) 1 #f #f))
        ((string=? word (vector-ref node 0)) (vector-set! node 2 (+ (vector-ref node 2) 1)) node)
        (else (let ((side (if (string<? word (vector-ref node 0)) 3 4)))
                (vector-set! node side (count! (vector-ref node side) word))
                node))))

(define (common node least rest)
  (if node
      (let ((later (common (vector-ref node 4) least rest)))
        (common (vector-ref node 3) least
                (if (>= (vector-ref node 2) least) (cons (cons (vector-ref node 1) (vector-ref node 2)) later) later)))
      rest))

(define tree #f)
(do ((line 0 (+ line 1))) ((= line (quotient size 4)))
  (for-each-word (lambda (word) (set! tree (count! tree word))) (make-line 8)))
(write (common tree (quotient size 100) '()))
(newline)
(display (string-append "distinct: " (number->string (length (common tree 1 '())))))
(newline)
