//! This machine's packages in `dist/`, and `cargo install`. Needs root. Run `packaging/build.sh`,
//! then `cargo test --test install`.

#[path = "support/fake.rs"]
mod fake;
#[path = "support/fake_amd.rs"]
mod fake_amd;
#[path = "support/packages.rs"]
mod packages;
#[path = "support/pool.rs"]
mod pool;

use pool::{Monitor, PATIENCE, Pool, User};
use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::fs;

const CONFIG: &str = "/etc/condor/config.d/90-gpu-monitor.conf";
const SWITCH: &str = "condor_gpu_monitor -switch";
const UNPACK: &str = r#"tar -xf "$TARBALL" --strip-components 1"#;

#[track_caller]
fn sh(script: &str) -> String {
    packages::sh(ARCH, script)
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(String::from).collect()
}

#[track_caller]
fn assert_simulated_report(output: &str) {
    assert!(output.contains("GPUsMonitorSimulated = true"), "{output}");
    assert!(output.contains("GPUsMemoryUsage = 768"), "{output}");
}

fn running_monitor(pool: &Pool) -> String {
    pool.wait_for("a monitor", PATIENCE, || {
        let program = fs::read_link(pool.path(&format!("/proc/{}/exe", pool.monitor_pid()?)));
        Some(program.ok()?.file_name()?.to_str()?.to_owned())
    })
}

fn stock_pool() -> Pool {
    let pool = Pool::builder().monitor(Monitor::Stock).world("gpu 0").start();
    pool.copy_in(packages::path(ARCH, "deb"), "/pool/monitor.deb");
    pool
}

#[test]
fn the_deb_replaces_the_stock_monitor_until_it_is_removed() {
    let pool = stock_pool();
    assert_eq!(running_monitor(&pool), "condor_gpu_utilization");
    let startd = pool.startd_pid();
    assert!(pool.sh(User::Root, "dpkg -i /pool/monitor.deb").contains(SWITCH));
    assert_eq!(pool.sh(User::Root, "dpkg --verify condor-gpu-monitor"), "");
    pool.sh(User::Root, SWITCH);
    assert_eq!(running_monitor(&pool), "condor_gpu_monitor");

    let job = pool.submit("gpu 0 0.6 3000; hold 40; run_time", "");
    let record = pool.wait_finished(job, 2 * PATIENCE);
    let usage = 0.6 * 40.0 / pool.job_output(job).trim().parse::<f64>().unwrap();
    for (name, truth, tolerance) in [
        ("GPUsAverageUsage", usage, 0.03),
        ("GPUsUsage", usage, 0.03),
        ("GPUsMemoryUsage", 3000.0, 1.0),
    ] {
        let figure = record.number(name);
        let close = figure.is_some_and(|figure| (figure - truth).abs() <= tolerance);
        assert!(close, "{name} is {figure:?}, and should be {truth}");
    }

    let running = pool.submit("gpu 0 0.6 3000; until [[ -e /pool/end ]]; do hold 1; done", "");
    pool.wait_until("our figures", PATIENCE, || pool.queued(running).number("GPUsUsage").is_some());
    assert!(pool.sh(User::Root, "dpkg -r condor-gpu-monitor").contains("the stock monitor"));
    assert_eq!(pool.sh(User::Root, "find /etc/condor/config.d -name '*gpu-monitor*'"), "");
    pool.sh(User::Root, "condor_reconfig");
    assert_eq!(running_monitor(&pool), "condor_gpu_utilization");
    pool.wait_until("the stock monitor's figures", PATIENCE, || {
        let check = "GPUsMonitorStatus is undefined && DeviceGPUsMemoryPeakUsage isnt undefined";
        pool.slot("slot1").get(check) == "true"
    });
    pool.write("/pool/end", "");
    let record = pool.wait_finished(running, PATIENCE);
    assert_eq!([record.get("GPUsUsage"), record.get("NumJobStarts")], ["undefined", "1"]);
    assert_eq!(pool.startd_pid(), startd);
}

#[test]
fn the_deb_keeps_edits_until_it_is_purged() {
    let pool = stock_pool();
    let root = |command: &str| pool.sh(User::Root, command);
    let files = || root("find /etc/condor /usr/bin /usr/share -path '*gpu?monitor*'");
    let setting = || pool.run(User::Root, "condor_config_val EDITED").stdout;
    root(
        "cd /pool && dpkg-deb -R monitor.deb next && sed -i '/^Version/s/$/.1/' next/DEBIAN/control
         dpkg-deb -Znone -b next next.deb",
    );
    root(&format!("dpkg -i /pool/monitor.deb && echo 'EDITED = yes' >>{CONFIG}"));
    for package in ["monitor", "next"] {
        root(&format!("dpkg -i /pool/{package}.deb"));
        assert_eq!(setting(), b"yes\n", "after installing {package}.deb");
    }

    root("echo 'GPU_MONITOR = /usr/bin/condor_gpu_monitor' >/etc/condor/config.d/91-own.conf");
    let said = root("dpkg -r condor-gpu-monitor && rm /etc/condor/config.d/91-own.conf");
    assert!(said.contains("from /etc/condor/config.d/91-own.conf"), "{said}");
    assert_eq!(setting(), b"");
    assert_eq!(files(), "/etc/condor/90-gpu-monitor.conf.removed");
    root("dpkg -i /pool/next.deb");
    assert_eq!(setting(), b"yes\n");

    root("dpkg --purge condor-gpu-monitor");
    assert_eq!(files(), "");
}

/// This machine's rpm installs into a throw-away overlay of the Debian root.
#[test]
fn the_rpm_keeps_edits_and_gives_way_to_the_stock_monitor() {
    let output = sh(&format!(
        r#"lower=$("$REPOSITORY/tests/pool/setup-root.sh" forky)
        unshare --mount bash -euxs "$lower" "$RPM" <<'END'
        mkdir scratch
        mount -t tmpfs tmpfs scratch
        cd scratch
        mkdir upper work root
        mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
        printf '%s\n' 'use feature : GPUs' \
            'STATE = $BASENAME(STARTD_CRON_GPUs_MONITOR_EXECUTABLE) $(EDITED:no)' \
            >root/etc/condor/config.d/01-gpus.conf
        step() {{
            rpm --root "$PWD/root" --nodeps "$@" </dev/null | grep -E '{SWITCH}|own GPU monitor' >&2
            chroot root condor_config_val STATE
        }}
        step --install "$2"
        echo 'EDITED = yes' >>root{CONFIG}
        step --upgrade --replacepkgs "$2"
        for _ in 1 2; do
            step --erase condor-gpu-monitor
            step --install "$2"
        done
END"#
    ));
    let installed = "condor_gpu_monitor no\ncondor_gpu_monitor yes\n";
    let erased_and_back = "condor_gpu_utilization no\ncondor_gpu_monitor yes\n";
    assert_eq!(output, [installed, erased_and_back, erased_and_back].concat());
}

#[test]
fn each_package_holds_the_right_files() {
    let from_checkout = sh(r#"cd "$REPOSITORY"
        find condor-config -type f ! -name 90-gpu-monitor.conf ! -name '*-windows.conf' \
            -printf 'share/condor-gpu-monitor/%P\n'
        find monitoring -type f -printf 'share/condor-gpu-monitor/%p\n'
        find . -maxdepth 2 '(' -path ./README.md -o -path ./CHANGELOG.md -o -path './docs/*.md' ')' \
            -printf 'share/doc/condor-gpu-monitor/%P\n'"#);
    let expected = |prefix: &str, licence: &str, zsh: &str| {
        let files = format!(
            "{from_checkout}bin/condor_gpu_monitor
             bin/condor_gpu_monitor_check
             share/{licence}
             share/man/man1/condor_gpu_monitor_check.1.gz
             share/man/man1/condor_gpu_monitor.1.gz
             share/bash-completion/completions/condor_gpu_monitor
             share/fish/vendor_completions.d/condor_gpu_monitor.fish
             share/zsh/{zsh}/_condor_gpu_monitor"
        );
        let files = files.lines().map(|file| format!("{prefix}/{}", file.trim()));
        let with_mode = files.chain([CONFIG.into()]).map(|file| {
            let mode = if file.contains("/bin/") { "-rwxr-xr-x" } else { "-rw-r--r--" };
            format!("{mode} {file}")
        });
        with_mode.collect::<BTreeSet<_>>()
    };
    let tar_listing = r#"awk '/^-/ { sub("^[^/]*", "", $NF); print $1, $NF }'"#;
    assert_eq!(
        lines(&sh(&format!(r#"tar -tvf "$TARBALL" | {tar_listing}"#))),
        expected("", "doc/condor-gpu-monitor/LICENSE", "site-functions")
    );
    assert_eq!(
        lines(&sh(&format!(r#"dpkg-deb --contents "$DEB" | {tar_listing}"#))),
        expected("/usr", "doc/condor-gpu-monitor/copyright", "vendor-completions")
    );
    assert_eq!(
        lines(&sh(r#"rpm --dbpath "$PWD" -qplv "$RPM" | awk '/^-/ { print $1, $NF }'"#)),
        expected("/usr", "licenses/condor-gpu-monitor/LICENSE", "site-functions")
    );
}

#[test]
fn every_link_in_the_packaged_manual_leads_to_a_file() {
    let checked = sh(r#"dpkg-deb --extract "$DEB" .
        grep -roP --include '*.md' '\]\(\K(?!https?:)[^)#]+' usr/share/doc |
            while IFS=: read -r page link; do ls "${page%/*}/$link"; done"#);
    assert!(checked.contains("docs/cost.md"), "{checked}");
}

#[test]
fn the_packages_hold_one_build_for_glibc_2_28() {
    sh(&format!(
        r#"{UNPACK}
        dpkg-deb --extract "$DEB" deb
        rpm2archive - <"$RPM" | tar -xz
        for program in bin/condor_gpu_monitor{{,_check}}; do
            cmp {{deb/usr/,}}$program
            cmp {{usr/,}}$program
            "$REPOSITORY/packaging/check-glibc.sh" $program 2.28
        done
        if "$REPOSITORY/packaging/check-glibc.sh" bin/condor_gpu_monitor 2.9 2>said; then exit 1; fi
        grep 'the limit is 2.9' said"#
    ));
}

#[test]
fn the_single_file_runs_from_any_folder_unprivileged() {
    assert_simulated_report(&sh(&format!(
        r#"{UNPACK}
        mkdir 'glide in'
        mv bin/condor_gpu_monitor 'glide in/renamed'
        rm -r bin etc share
        chmod 755 . 'glide in'
        setpriv --reuid 65534 --regid 65534 --clear-groups env -i './glide in/renamed' -simulate -once"#
    )));
}

#[test]
fn the_hardware_check_finds_the_monitor_unprivileged_and_has_a_man_page() {
    let world = fake::World::new();
    world.set("gpu 0");
    world.set("load 0 1 0 100");
    let (gpus, libraries) = (world.dir(), fake::library_dir(fake::Build::Current));
    sh(&format!(
        r#"{UNPACK}
        cp -r {libraries:?} lib
        chmod 755 .
        status=0
        setpriv --reuid 65534 --regid 65534 --clear-groups env -i LD_LIBRARY_PATH="$PWD/lib" \
            FAKE_GPU_DIR={gpus:?} bin/condor_gpu_monitor_check 2>said || status=$?
        grep 'is in use: process 1 has it open' said
        test $status = 5
        zcat share/man/man1/*check.1.gz | sed 's/\\-/-/g' >man
        options=$(bin/condor_gpu_monitor_check -help | grep -oP '^ +\K--[a-z]+')
        for option in $options; do grep -e "$option" man; done"#
    ));
}

#[test]
fn the_man_page_and_the_completions_name_every_option() {
    let unpacked = |command: &str| sh(&format!("{UNPACK}\n{command}"));
    let words = |text: &str| -> BTreeSet<String> {
        text.split(|c: char| !c.is_alphanumeric() && c != '-').map(String::from).collect()
    };
    let options = unpacked("bin/condor_gpu_monitor -help | grep -oP '^ +(-., )?--\\K[a-z-]+'");
    assert!(options.lines().count() > 20, "{options}");

    let man = unpacked(r"zcat share/man/man1/*monitor.1.gz | sed 's/\\-/-/g; s/\\f.//g'");
    assert!(man.contains("one dash or two"));
    let bash = unpacked("cat share/bash-completion/completions/*");
    let zsh = unpacked("cat share/zsh/site-functions/*");
    let fish = unpacked("sed 's/ -l / --/' share/fish/vendor_completions.d/*");
    for (name, text) in [("man", man), ("bash", bash), ("zsh", zsh), ("fish", fish)] {
        let words = words(&text);
        for option in options.lines() {
            assert!(words.contains(&format!("--{option}")), "{name} lacks --{option}");
        }
    }
}

#[test]
fn bash_completes_options_with_one_dash_or_two() {
    let offers = sh(&format!(
        r#"{UNPACK}
        set +eu
        source share/bash-completion/completions/condor_gpu_monitor
        function=$(complete -p condor_gpu_monitor | grep -oP -- '-F \K\S+')
        for line in -diag --diag -retry '-backend n' '--backend c'; do
            COMP_WORDS=(condor_gpu_monitor $line)
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            $function condor_gpu_monitor "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[*]}}"
        done"#
    ));
    assert_eq!(offers, "-diagnose\n--diagnose\n-retry-min -retry-max\nnvml\ncuda\n");
}

#[test]
fn the_build_script_names_every_missing_tool() {
    let said = sh(r#"ln -s "$(command -v dirname)" .
        if PATH=$PWD "$REPOSITORY/packaging/build.sh" aarch64 2>&1; then exit 1; fi"#);
    for tool in ["cargo-zigbuild:", "zig:", "dpkg-deb:", "rpmbuild:", "readelf:"] {
        assert!(said.contains(tool), "{said}");
    }
    assert!(said.contains("rustup target add aarch64-unknown-linux-gnu"), "{said}");
}

#[test]
fn the_build_script_refuses_other_architectures_and_names_its_own() {
    for arguments in ["arm64", "x86_64 aarch64"] {
        let said = sh(&format!(r#""$REPOSITORY/packaging/build.sh" {arguments} 2>&1 || echo $?"#));
        assert!(said.contains(&format!("cannot build for '{arguments}'")), "{said}");
        assert!(said.ends_with("[x86_64|aarch64|windows]\n2\n"), "{said}");
    }
}

/// Installs from the `source` that `prepare` makes, deletes that, and runs the program. The
/// build is unoptimized and yields the CPU, for the sake of the pools that run beside it.
fn cargo_install(prepare: &str, source: &str) {
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/cargo-install");
    assert_simulated_report(&sh(&format!(
        r#"export CARGO_TARGET_DIR='{target}'
        mkdir -p "$CARGO_TARGET_DIR"
        exec 9>"$CARGO_TARGET_DIR/test.lock"
        flock 9
        {prepare}
        nice -n 19 cargo install --debug --locked --root installed {source}
        rm -rf source
        test "$(ls -m installed/bin)" = 'condor_gpu_monitor, condor_gpu_monitor_check'
        env -i installed/bin/condor_gpu_monitor -simulate -once"#
    )));
}

#[test]
fn cargo_install_from_a_git_url() {
    cargo_install(r#"git clone --quiet "$REPOSITORY" source"#, r#"--git "file://$PWD/source""#);
}

#[test]
fn cargo_install_from_the_crate() {
    let prepare = format!(
        r#"cargo package --locked --allow-dirty --no-verify --manifest-path "$REPOSITORY/Cargo.toml"
        mkdir source
        tar -xf "$CARGO_TARGET_DIR/package/{}-{}.crate" --strip-components 1 -C source"#,
        env!("CARGO_PKG_NAME"),
        env!("CARGO_PKG_VERSION"),
    );
    cargo_install(&prepare, "--path source");
}
