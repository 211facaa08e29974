fn main() -> std::process::ExitCode {
    condor_gpu_monitor::run(std::env::args_os().collect())
}
