#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    springtail_oracle::fuzz::text(bytes);
});
