//! Usage: load GPU BUSY MIB SECONDS
//!
//! Puts a load on a fake GPU, from any container. See driver.rs.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [gpu, busy, mib, seconds] = &arguments[..] else {
        anyhow::bail!("usage: load GPU BUSY MIB SECONDS");
    };
    let mut driver = UnixStream::connect("/node/gpu/socket")?;
    driver.write_all(format!("{gpu} {busy} {mib}\n").as_bytes())?;
    std::thread::sleep(Duration::from_secs(seconds.parse()?));
    Ok(())
}
