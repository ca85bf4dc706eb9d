//! The host's part of the build: mmdebstrap downloads the packages and unpacks the installer.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use super::progress::{Log, Progress};
use super::{Options, recipe};

const SUITE: &str = "trixie";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A name that Debian's policy allows, and that therefore means nothing else to a shell or to apt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackageName(String);

impl FromStr for PackageName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_allowed = name.len() > 1 && name.chars().all(|c| is_plain(c) || "+-.".contains(c));
        // To apt, a last `-` asks for the package's removal.
        (is_allowed && name.starts_with(is_plain) && !name.ends_with('-'))
            .then(|| Self(name.into()))
            .ok_or("it is not the name of a Debian package")
    }
}

/// The address of a Debian archive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror(String);

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        if url.contains(|c: char| !c.is_ascii_graphic() || "\"#".contains(c)) {
            return Err("write spaces, quotes, # and other unusual characters as %XX");
        }
        match url.split_once("://") {
            Some(("http" | "https", rest)) if !rest.is_empty() => Ok(Self(url.into())),
            // With `file:`, apt would leave the packages where they are.
            Some(("file", path)) if path.starts_with('/') => Ok(Self(format!("copy://{path}"))),
            _ => Err("it must start with http://, https:// or file:///"),
        }
    }
}

/// Names all that the host lacks at once.
pub fn check_tools() -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_on_path = |program: &str| std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    let mut missing = Vec::from_iter(["mmdebstrap", "cpio"].into_iter().filter(|program| !is_on_path(program)));
    missing.extend((!Path::new(KEYRING).exists()).then_some("debian-archive-keyring"));
    ensure!(missing.is_empty(), "building an image needs more packages: sudo apt-get install {}", missing.join(" "));
    Ok(())
}

/// Leaves in `work` what `images/debian/fetch` says.
pub fn fetch(work: &Path, options: &Options, progress: &Progress) -> Result<()> {
    progress.step("Downloading and unpacking the base system");
    recipe::write(&work.join("recipe")).with_context(|| work.display().to_string())?;
    let base = Vec::from_iter(recipe::names(recipe::BASE));
    let more = recipe::names(recipe::PACKAGES).chain(options.include.iter().map(|name| name.0.as_str()));
    let all = Vec::from_iter(base.iter().copied().chain(more));

    let mut command = Command::new("mmdebstrap");
    // This variant runs nothing from the packages, so the checks that guard against that do not apply.
    command.args(["--mode=chrootless", "--variant=extract", "--skip=check/qemu,check/chrootless"]);
    command.args(["--architectures=riscv64", "--format=directory", "--verbose", "--skip=check/signed-by,cleanup"]);
    command.args([
        format!("--keyring={KEYRING}"),
        "--include=?essential".into(),
        format!("--include={}", base.join(",")),
    ]);
    command.arg(format!(r#"--extract-hook=sh "$1/../recipe/fetch" {}"#, all.join(" ")));
    // mmdebstrap reads none of the host's settings for apt.
    let proxies = ask("apt-config", &["dump", "--no-empty", "Acquire::http::Proxy", "Acquire::https::Proxy"]);
    std::fs::write(work.join("apt.conf"), proxies + "Acquire::Retries \"3\";\n")?;
    command.args(["--aptopt=apt.conf", SUITE, "tree"]);
    command.args(options.mirror.clone().or_else(host_mirror).map(|mirror| mirror.0));

    let mut log = Log::create(work.join("fetch.log"))?;
    let output = File::options().append(true).open(log.path())?;
    command.current_dir(work).env("TMPDIR", work).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let mut group = Group(command.process_group(0).spawn().context("cannot run mmdebstrap")?);
    progress.follow(&mut log, || !matches!(group.0.try_wait(), Ok(None)))?;
    if group.0.wait()?.success() {
        return Ok(());
    }
    Err(log
        .failure("cannot get the packages; check the names in --include, and that the mirror (--mirror) has riscv64"))
}

/// Where the host gets Debian's main archive from, if it does so over the network.
fn host_mirror() -> Option<Mirror> {
    let urls = ask("apt-get", &["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]);
    urls.lines().filter(|url| url.starts_with("http")).find_map(|url| url.parse().ok())
}

/// What a program prints, or nothing if it cannot run.
fn ask(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

/// A process that leads a group. If it is dropped while it runs, the whole group ends.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.0);
        if matches!(self.0.try_wait(), Ok(None)) && kill_process_group(group, Signal::KILL).is_ok() {
            let _ = self.0.wait();
            // The others must be gone before their folder is removed, but where nobody reaps orphans they never go.
            for _ in (0..50).take_while(|_| test_kill_process_group(group).is_ok()) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_package_names_are_taken() {
        let own = recipe::names(recipe::BASE).chain(recipe::names(recipe::PACKAGES));
        for name in own.chain(["g++", "lua5.4", "0ad"]) {
            assert_eq!(name.parse(), Ok(PackageName(name.into())));
        }
        for name in ["", "a", "Gcc", "-y", "apt-", "a b", "a;b", "$(id)", "lib*", "?essential", "./a.deb", "a=1"] {
            assert!(name.parse::<PackageName>().is_err(), "{name}");
        }
    }

    #[test]
    fn a_mirror_is_one_url() {
        assert_eq!("https://example.org/debian".parse(), Ok(Mirror("https://example.org/debian".into())));
        assert_eq!("file:///srv/debian".parse(), Ok(Mirror("copy:///srv/debian".into())));
        for url in ["", "-", "example.org", "http://", "ftp://a", "file://a", "deb http://a b", "http://a\ndeb b"] {
            assert!(url.parse::<Mirror>().is_err(), "{url}");
        }
    }
}
