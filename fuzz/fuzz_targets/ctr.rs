#![no_main]

use emberkv::kit::fuzz_row_accessor;

libfuzzer_sys::fuzz_target!(|data| fuzz_row_accessor(&emberkv::Ctr::default(), data));
