//! The monitor on a scripted machine, with `nvidia-smi` to ask for a second opinion.

use crate::harness::{BINARY, FAST, Monitor, Outcome, Report, now};
use crate::real_nvml::{Branch, Machine};

/// Makes the tests `NAME::r535` and `NAME::r550` of a function that takes a `Branch`.
macro_rules! on_both {
    ($name:ident) => {
        mod $name {
            #[test]
            fn r535() {
                super::$name(crate::real_nvml::Branch::R535);
            }

            #[test]
            fn r550() {
                super::$name(crate::real_nvml::Branch::R550);
            }
        }
    };
}
pub(crate) use on_both;

pub struct Node {
    pub machine: Machine,
}

impl Node {
    /// `script` has held for a minute already. See [`Node::set`].
    pub fn new(branch: Branch, script: &str) -> Self {
        let node = Self { machine: Machine::new(branch) };
        node.set_at(now() - 60.0, script);
        node
    }

    /// Directives with `;` between them. `PID` stands for this process, which is in no slot.
    pub fn set(&self, script: &str) {
        self.set_at(now(), script);
    }

    pub fn set_at(&self, time: f64, script: &str) {
        let script = script.replace("PID", &std::process::id().to_string());
        script.split(';').for_each(|directive| self.machine.world.set_at(time, directive.trim()));
    }

    pub fn start(&self, arguments: &str) -> Monitor {
        let mut command = self.machine.command(BINARY);
        command.args(arguments.split_whitespace());
        Monitor::spawn(command)
    }

    /// A fast stream of JSON.
    pub fn json(&self) -> Monitor {
        self.start(&format!("{FAST} -json"))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.start(arguments).finish()
    }

    /// The report of `-once -json`, which must succeed.
    #[track_caller]
    pub fn once(&self) -> Report {
        self.run("-once -json").expect(0).report()
    }

    /// A field of `nvidia-smi --query-gpu` for GPU `n`.
    pub fn smi(&self, n: usize, field: &str) -> String {
        let query = format!("-i {n} --query-gpu={field} --format=csv,noheader,nounits");
        self.machine.smi(&query).trim().into()
    }

    #[track_caller]
    pub fn smi_number(&self, n: usize, field: &str) -> f64 {
        let answer = self.smi(n, field);
        answer.parse().unwrap_or_else(|_| panic!("nvidia-smi gives {answer:?} for {field}"))
    }
}
