#![no_main]

use emberkv_api::kit::fuzz_row_accessor;

libfuzzer_sys::fuzz_target!(|data| fuzz_row_accessor(&emberkv_ctr::Embedding::default(), data));
