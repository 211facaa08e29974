fn main() -> std::process::ExitCode {
    condor_gpu_monitor::check(std::env::args_os().collect())
}
