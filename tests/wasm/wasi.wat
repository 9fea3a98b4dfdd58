;; Prints its arguments a line each, copies its input to its output, and checks the answers of the other
;; calls. It exits with 100, or else with the number of the first check that fails.
(module
  (import "wasi_snapshot_preview1" "args_get" (func $args_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ_sizes_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_close" (func $close (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_fdstat_get" (func $fdstat (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_prestat_get" (func $prestat (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_renumber" (func $renumber (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_seek" (func $seek (param i32 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (memory 1)
  ;; Lists of buffers: "one" "" "two\n"; one that runs past the end; five bytes at 256.
  (data (i32.const 64) "\80\00\00\00\03\00\00\00" "\00\00\01\00\00\00\00\00" "\83\00\00\00\04\00\00\00")
  (data (i32.const 88) "\ff\ff\00\00\02\00\00\00")
  (data (i32.const 96) "\00\01\00\00\05\00\00\00")
  (data (i32.const 128) "onetwo\n")

  (func $check (param $number i32) (param $found i32) (param $expected i32)
    (if (i32.ne (local.get $found) (local.get $expected)) (then (call $exit (local.get $number)))))

  ;; Exits with the error if the write fails.
  (func $print (param $text i32) (param $length i32) (local $error i32)
    (i32.store (i32.const 48) (local.get $text))
    (i32.store (i32.const 52) (local.get $length))
    (local.set $error (call $write (i32.const 1) (i32.const 48) (i32.const 1) (i32.const 56)))
    (if (local.get $error) (then (call $exit (local.get $error)))))

  (func $arguments (local $at i32) (local $first i32) (local $end i32)
    (call $check (i32.const 101) (call $args_sizes_get (i32.const 0) (i32.const 4)) (i32.const 0))
    (call $check (i32.const 102) (call $args_get (i32.const 512) (i32.const 1024)) (i32.const 0))
    (call $check (i32.const 103) (i32.load (i32.const 512)) (i32.const 1024))
    (local.set $end (i32.add (i32.const 1024) (i32.load (i32.const 4))))
    (local.set $at (local.tee $first (i32.load (i32.const 516))))
    (loop $next
      (if (i32.eqz (i32.load8_u (local.get $at))) (then (i32.store8 (local.get $at) (i32.const 10))))
      (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $end))))
    (call $print (local.get $first) (i32.sub (local.get $end) (local.get $first))))

  (func $copy_input
    (loop $next
      (call $check (i32.const 104) (call $read (i32.const 0) (i32.const 96) (i32.const 1) (i32.const 0)) (i32.const 0))
      (call $print (i32.const 256) (i32.load (i32.const 0)))
      (br_if $next (i32.load (i32.const 0)))))

  (func $bad_pointers
    (call $check (i32.const 110) (call $args_sizes_get (i32.const 0) (i32.const 65533)) (i32.const 21))
    (call $check (i32.const 111) (call $args_get (i32.const 65532) (i32.const 1024)) (i32.const 21))
    (call $check (i32.const 112) (call $args_get (i32.const 512) (i32.const 65535)) (i32.const 21))
    (call $check (i32.const 113) (call $clock (i32.const 0) (i64.const 0) (i32.const -4)) (i32.const 21))
    (call $check (i32.const 114) (call $fdstat (i32.const 1) (i32.const 65513)) (i32.const 21))
    (call $check (i32.const 115) (call $random (i32.const 2) (i32.const -1)) (i32.const 21))
    (call $check (i32.const 116) (call $write (i32.const 1) (i32.const 88) (i32.const 1) (i32.const 0)) (i32.const 21))
    (call $check (i32.const 117) (call $write (i32.const 1) (i32.const 64) (i32.const 0x20000001) (i32.const 0)) (i32.const 21))
    (call $check (i32.const 118) (call $write (i32.const 1) (i32.const 64) (i32.const 1) (i32.const 65533)) (i32.const 21))
    (call $check (i32.const 119) (call $read (i32.const 0) (i32.const 88) (i32.const 1) (i32.const 0)) (i32.const 21)))

  ;; The other three clocks are under a century, and do not go back.
  (func $clocks (local $id i32)
    (loop $next
      (local.set $id (i32.add (local.get $id) (i32.const 1)))
      (call $check (i32.const 137) (call $clock (local.get $id) (i64.const 0) (i32.const 0)) (i32.const 0))
      (call $check (i32.const 137) (call $clock (local.get $id) (i64.const 0) (i32.const 8)) (i32.const 0))
      (call $check (i32.const 138) (i64.le_u (i64.load (i32.const 0)) (i64.load (i32.const 8))) (i32.const 1))
      (call $check (i32.const 139) (i64.lt_u (i64.load (i32.const 8)) (i64.const 3155760000_000000000)) (i32.const 1))
      (br_if $next (i32.lt_u (local.get $id) (i32.const 3)))))

  (func (export "_start")
    (call $arguments)
    (call $copy_input)
    (call $bad_pointers)
    (call $clocks)
    (call $check (i32.const 120) (call $write (i32.const 1) (i32.const 64) (i32.const 3) (i32.const 65532)) (i32.const 0))
    (call $check (i32.const 121) (i32.load (i32.const 65532)) (i32.const 7))
    (call $check (i32.const 122) (call $environ_sizes_get (i32.const 65532) (i32.const 0)) (i32.const 0))
    (call $check (i32.const 123) (i32.load (i32.const 65532)) (i32.const 0))

    ;; The time of day lies between the years 2020 and 2200.
    (call $check (i32.const 130) (call $clock (i32.const 0) (i64.const 0) (i32.const 0)) (i32.const 0))
    (call $check (i32.const 131) (i64.gt_u (i64.load (i32.const 0)) (i64.const 1577836800_000000000)) (i32.const 1))
    (call $check (i32.const 132) (i64.lt_u (i64.load (i32.const 0)) (i64.const 7258118400_000000000)) (i32.const 1))
    (call $check (i32.const 133) (call $clock (i32.const 4) (i64.const 0) (i32.const 0)) (i32.const 28))
    (call $check (i32.const 134) (call $random (i32.const 32768) (i32.const 1000)) (i32.const 0))
    (call $check (i32.const 135) (i64.eqz (i64.load (i32.const 33760))) (i32.const 0))
    (call $check (i32.const 136) (i64.eqz (i64.load (i32.const 33768))) (i32.const 1))

    (call $check (i32.const 140) (call $fdstat (i32.const 1) (i32.const 0)) (i32.const 0))
    (call $check (i32.const 141) (i32.load8_u (i32.const 0)) (i32.const 0))
    (call $check (i32.const 142) (call $prestat (i32.const 3) (i32.const 0)) (i32.const 8))
    (call $check (i32.const 143) (call $renumber (i32.const 1) (i32.const 2)) (i32.const 52))
    (call $check (i32.const 144) (call $seek (i32.const 1) (i64.const 0) (i32.const 0) (i32.const 0)) (i32.const 70))
    (call $check (i32.const 145) (call $write (i32.const 3) (i32.const 64) (i32.const 1) (i32.const 0)) (i32.const 8))
    (call $check (i32.const 146) (call $close (i32.const 1)) (i32.const 0))
    (call $check (i32.const 147) (call $write (i32.const 1) (i32.const 64) (i32.const 1) (i32.const 0)) (i32.const 8))
    (call $check (i32.const 148) (call $close (i32.const -1)) (i32.const 8))
    (call $exit (i32.const 100))))
