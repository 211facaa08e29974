//! The settings of the `gpu` directive. README.md says what each one does.

use std::str::FromStr;

macro_rules! keys {
    (
        numbers { $($number:ident: $type:ty = $default:expr,)* }
        flags { $($flag:ident)* }
        words { $($word:ident: $first:literal $(| $other:literal)*,)* }
    ) => {
        pub struct Keys {
            pub name: Option<Vec<u8>>,
            $(pub $number: $type,)*
            $(pub $flag: bool,)*
            $(pub $word: &'static str,)*
        }

        impl Default for Keys {
            fn default() -> Self {
                Self { name: None, $($number: $default,)* $($flag: false,)* $($word: $first,)* }
            }
        }

        impl Keys {
            pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
                match key.replace('-', "_").as_str() {
                    "name" => self.name = Some(name(value)?),
                    $(stringify!($number) => self.$number = number(value)?,)*
                    $(stringify!($flag) => self.$flag = word(value, &["yes", "no"])? == "yes",)*
                    $(stringify!($word) => self.$word = word(value, &[$first $(, $other)*])?,)*
                    _ => return Err(format!("unknown key {key:?}")),
                }
                Ok(())
            }
        }
    };
}
pub(crate) use keys;

keys! {
    numbers {
        memory: u64 = 40960,
        reserve: u64 = 500,
        unlisted: u64 = 0,
        extra_bytes: u64 = 0,
        ring: u32 = 72,
        period: f64 = 1.0 / 6.0,
        spike: f64 = 0.0,
        out_of_range: u32 = 0,
        pid_offset: u32 = 0,
        grow: u32 = 0,
        under_read: f64 = 1.0,
        min_buffer: u32 = 72,
        dead_pid: u32 = 0,
        idle_watts: f64 = 50.0,
        busy_watts: f64 = 200.0,
        limit: f64 = 300.0,
        default_limit: f64 = 300.0,
        energy_factor: f64 = 1.0,
        events: u64 = 0x401f,
        recovery: u32 = 0,
        ecc: u64 = 0,
        corrected: u64 = 0,
        temperature: u32 = 40,
        throttle: u64 = 0,
    }
    flags { linear unordered repeated zeroed unfilled garbage silent unknown_memory zero_memory over_100 privileged accounting denied }
    words {
        arch: "hopper" | "ampere",
        clock: "unix" | "boot",
        unified: "no" | "unsupported" | "zero",
        lists: "shown" | "hidden" | "denied",
        naming: "any" | "instant",
        draw: "even" | "random",
        handles: "reused" | "die",
        gpm: "ok" | "over" | "nan" | "no-graphics" | "denied",
        energy: "ok" | "stuck" | "absurd" | "unsupported",
        remap: "none" | "pending" | "failed" | "unsupported",
        retirement: "unsupported" | "none" | "pending",
        compute_mode: "default" | "prohibited" | "exclusive",
        model: "none" | "wddm" | "tcc" | "mcdm",
    }
}

pub fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("bad number {text:?}"))
}

pub fn word(text: &str, allowed: &[&'static str]) -> Result<&'static str, String> {
    let found = allowed.iter().copied().find(|&word| word == text);
    found.ok_or_else(|| format!("{text:?} is not one of {allowed:?}"))
}

pub fn name(text: &str) -> Result<Vec<u8>, String> {
    if text == "hostile" {
        return Ok(b"Evil \"GPU\" \\\n- x\nInjected = 1\r\x1b[31m\xff\xfe".to_vec());
    }
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let byte = part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok());
        bytes.push(byte.ok_or_else(|| format!("bad escape in {text:?}"))?);
        bytes.extend(part[2..].bytes());
    }
    Ok(bytes)
}
