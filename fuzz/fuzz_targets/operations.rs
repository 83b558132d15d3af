#![no_main]

libfuzzer_sys::fuzz_target!(|data| emberkv_fuzz::operations::run(data));
