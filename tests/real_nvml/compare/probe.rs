//! Calls whichever NVML is on the library path, one function for each line of input.
//!
//! A line is `<function> <argument>... ; <word>...`. The words start a zeroed scratch area, and
//! `@n` stands for the address of its nth word. The reply is the return code and the scratch area,
//! or nothing if the library lacks the function.

use std::ffi::{CString, c_char, c_int, c_void};

const WORDS: usize = 2048;
const RTLD_NOW: c_int = 2;

type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u32;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Function>;
}

fn main() {
    // SAFETY: the name ends with a NUL.
    let library = unsafe { dlopen(c"libnvidia-ml.so.1".as_ptr(), RTLD_NOW) };
    assert!(!library.is_null(), "cannot load NVML");
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (call, words) = line.split_once(';').unwrap_or((&line, ""));
        let mut scratch = vec![0u64; WORDS];
        let start = scratch.as_mut_ptr().expose_provenance() as u64;
        let value = |text: &str| match text.strip_prefix('@') {
            Some(word) => start + 8 * word.parse::<u64>().unwrap(),
            None => text.parse().unwrap(),
        };
        for (word, text) in scratch.iter_mut().zip(words.split_whitespace()) {
            *word = value(text);
        }
        let mut call = call.split_whitespace();
        let name = CString::new(call.next().unwrap()).unwrap();
        let [a, b, c, d, e, f] = std::array::from_fn(|_| call.next().map_or(0, value));
        // SAFETY: the library stays loaded. NVML's functions take up to six integers and pointers,
        // which go in registers, so spare ones are ignored. The line must suit the function.
        let code = unsafe { dlsym(library, name.as_ptr()).map(|it| it(a, b, c, d, e, f)) };
        let reply = code.into_iter().flat_map(|code| [&[code.into()], &scratch[..]].concat());
        println!("{}", reply.map(|word| word.to_string()).collect::<Vec<_>>().join(" "));
    }
}
