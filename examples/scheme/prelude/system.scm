;;; Errors, processes, and running a unit.

;; An error object has the name of the built-in procedure that made it, or #f; a message; and irritants.
;; These are inline, so that a trace starts in the caller even at a tail call.
(define-inline (raise x) (%throw x))
(define-inline (error message . irritants) (%throw (%error #f message irritants)))
(define-inline (%fail who message irritant) (%throw (%error-about who message irritant)))
(define-inline (%bound x name) (if (%unbound? x) (%fail #f "unbound variable:" name) x))

(define (%error who message irritants) (%record %error-type who message irritants))
(define (%error-about who message irritant) (%error who message (list irritant)))

(define-inline (error-object? x) (%has-type? x %error-type))
(define-inline (%error-field who x index) (if (error-object? x) (%field x index) (%fail who "not an error object:" x)))
(define (error-object-irritants x) (%error-field "error-object-irritants" x 2))
(define (error-object-message x)
  (let ((who (%error-field "error-object-message" x 0)))
    (if who (string-append who ": " (%field x 1)) (%field x 1))))

;; What a handler gets. Scheme throws with code 0, and the other codes are those of Springtail's traps.
(define (%condition code value)
  (case code
    ((0) value)
    ((-2) (%error #f "division by zero" '()))
    ((-3) (%error #f "fixnum overflow" '()))
    ((-7) (%error #f "stack overflow" '()))
    ((-8) (%error #f "out of memory" '()))
    ((-65537) (%error #f "cannot write the output" '()))
    (else (%error-about #f "trap:" code))))

(define (%put-error port x)
  (%print port (error-object-message x) #f)
  (do ((rest (%field x 2) (%cdr rest))) ((not (pair? rest)))
    (%put port " ")
    (%print port (%car rest) #t)))

;; Calls a thunk as a process's whole work, and says whether it failed.
(define (%attempt process thunk)
  (%become! process)
  (guard (x (else (%print-place)
                  (%put 2 "error: ")
                  (if (error-object? x) (%put-error 2 x) (begin (%put 2 "nothing caught ") (%print 2 x #t)))
                  (%put 2 "\n")
                  #t))
    (thunk)
    #f))

;; A process has two lists of messages. Senders push on to field 1. The receiver takes all of that at once, and keeps it
;; in order in field 2. It belongs to the runtime's process as that one's local value.

(define-inline (process? x) (%has-type? x %process-type))
(define (self) (%springtail_local))
(define (yield) (%springtail_yield))

(define (%start-process both) (%attempt (%car both) (%cdr both)))
(define (spawn thunk)
  (unless (procedure? thunk) (%fail "spawn" "not a procedure:" thunk))
  (let ((process (%make-process)))
    (%spawn %start-process (cons process thunk))
    process))

(define (send process message)
  (unless (process? process) (%fail "send" "not a process:" process))
  (let ((earlier (%field process 1)))
    (if (%swap! process 1 earlier (cons message earlier)) (%wake process) (send process message))))

(define (receive)
  (let* ((process (self)) (taken (%field process 2)) (sent (%field process 1)))
    (cond ((pair? taken) (%swap! process 2 taken (%cdr taken)) (%car taken))
          ((null? sent) (%springtail_park) (receive))
          (else (when (%swap! process 1 sent '()) (%swap! process 2 taken (reverse sent)))
                (receive)))))

(define (limit-stack! bytes) (%limit-stack! (%count "limit-stack!" bytes)))

(define (exit . optional)
  (let ((status (%optional optional #t)))
    (%flush)
    (%quit (cond ((boolean? status) (if status 0 1))
                 ((and (fixnum? status) (%below? status 256)) (%fixnum status))
                 (else (%fail "exit" "not a boolean or a status from 0 to 255:" status))))))

;; Units

(define %main unbound)

;; Makes roots of a unit's table, and replaces each template there with objects in the heap.
(define (%load table)
  (%add-roots table)
  (when (%unbound? %symbols)
    (set! %symbols (%make-symbol (%make-string 0)))
    (set! %main (%make-process)))
  (%instantiate-all table table))

(define (%instantiate-all from to)
  (do ((i 0 (+ i 1))) ((= i (%vector-length from)) to)
    (%vector-set! to i (%instantiate (%vector-ref from i)))))

(define (%instantiate x)
  (cond ((pair? x) (cons (%instantiate (%car x)) (%instantiate (%cdr x))))
        ((vector? x) (%instantiate-all x (%make-vector (%vector-length x))))
        ((symbol? x) (string->symbol (%field x 0)))
        (else x)))

;; Each input of the REPL runs in a new process of the runtime's, but is the same one to Scheme.
(define (%run top) (%attempt %main (lambda () (top) (%flush))))

(define (%show x)
  (unless (eq? x (if #f #f))
    (%print 1 x #t)
    (%put 1 "\n")))
