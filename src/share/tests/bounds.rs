//! What no client can do: leave the folder, change a read-only one, or use the host up.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use proptest::prelude::*;

use super::super::fids::Fids;
use super::*;

/// All that a change to a tree could change, apart from what is at `except`.
fn fingerprint(path: &Path, except: &Path) -> String {
    let Ok(file) = fs::symlink_metadata(path) else { return String::new() };
    let mut text = format!(
        "{path:?} {:?}\n",
        (file.mode(), file.uid(), file.nlink(), file.len(), file.ctime(), file.ctime_nsec())
    );
    if file.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        text.extend(entries.filter(|entry| entry != except).map(|entry| fingerprint(&entry, except)));
    }
    text
}

/// A folder with a file, a directory, and links to a file and a directory that lie beside it.
fn furnished(options: ShareOptions) -> Client {
    let client = Client::with(options);
    fs::create_dir_all(client.host("../outside")).unwrap();
    fs::create_dir(client.host("d")).unwrap();
    fs::write(client.host("../outside/f"), "secret").unwrap();
    fs::write(client.host("f"), "plain").unwrap();
    symlink("../outside", client.host("up")).unwrap();
    symlink(client.host("../outside/f"), client.host("to")).unwrap();
    client
}

#[test]
fn neither_names_nor_links_lead_out() {
    for security_model in MODELS {
        let mut client = furnished(ShareOptions { security_model, ..Default::default() });
        let before = fingerprint(client.home.path(), &client.host(""));
        assert_eq!(client.walk(".. outside"), Err(Errno::NOENT));
        assert_eq!(client.walk("../outside"), Err(Errno::INVAL));
        assert_eq!(client.walk("up f"), Err(Errno::ACCESS));
        assert_eq!([client.open("to", 0), client.open("up", 0), client.create("", "to", 0)], [Err(Errno::LOOP); 3]);
        assert!(client.create("up", "new", 0).is_err() && client.rename(["", "f"], ["", ".."]).is_err());
        let link = client.walk("to").unwrap();
        for valid in [0x1, 0x6, 0x8, 0x1b0] {
            let _ = client.set(link, valid, 0o777);
        }
        assert!(client.set_xattr("to", "user.x", b"x", 0).is_err());
        client.call(TLINK, message().u32(ROOT).u32(link).string(b"twin")).unwrap();
        assert!(client.host("twin").is_symlink());

        // A directory turns into a link after the guest has walked through it.
        client.create("d", "f", 0o644).unwrap();
        let stale = client.walk("d f").unwrap();
        fs::remove_dir_all(client.host("d")).unwrap();
        symlink("../outside", client.host("d")).unwrap();
        assert_eq!(client.call(TLOPEN, message().u32(stale).u32(0)), Err(Errno::ACCESS));
        assert_eq!(fingerprint(client.home.path(), &client.host("")), before);
    }
}

#[test]
fn special_files_are_never_opened() {
    let mut client = Client::new(SecurityModel::None);
    let mut make =
        |name: &[u8], mode| client.call(TMKNOD, message().u32(ROOT).string(name).u32(mode).u32(1).u32(3).u32(NO_ID));
    assert_eq!((make(b"fifo", 0o10644).is_ok(), make(b"null", 0o20644)), (true, Err(Errno::PERM)));
    assert_eq!([client.open("fifo", 0), client.create("", "fifo", 0o644)], [Err(Errno::NXIO); 2]);
}

#[test]
fn descriptors_and_memory_are_bounded_and_come_back() {
    let mut client = furnished(ShareOptions::default());
    let (mut other, max_files) = (furnished(ShareOptions::default()), std::sync::Arc::new(3));
    for client in [&mut client, &mut other] {
        client.session.fids = Fids::new(max_files.clone());
        client.attach(ROOT, NO_ID);
    }
    other.open("f", 0).unwrap();
    let [first, _] = [(); 2].map(|()| client.open("f", 0).unwrap());
    assert_eq!([client.open("f", 0), client.create("", "new", 0)], [Err(Errno::NFILE); 2]);
    client.call(TCLUNK, message().u32(first)).unwrap();
    client.open("f", 0).unwrap();

    let reserve = |client: &mut Client| {
        let fid = client.walk("")?;
        client.call(TXATTRCREATE, message().u32(fid).string(b"user.x").u64(1 << 16).u32(0))
    };
    assert_eq!((0..2048).find_map(|_| reserve(&mut client).err()), Some(Errno::NOMEM));
    client.session.reset();
    client.attach(ROOT, NO_ID);
    assert!(reserve(&mut client).is_ok());
}

#[test]
fn absurd_lengths_and_offsets_are_refused() {
    let mut client = Client::new(SecurityModel::None);
    let fid = client.create("", "f", 0o644).unwrap();
    assert_eq!(client.write(fid, 0, &vec![1; 1 << 20]), Err(Errno::MSGSIZE));
    assert_eq!([client.write(fid, 1 << 63, b"x"), client.read(fid, u64::MAX)], [const { Err(Errno::INVAL) }; 2]);
    assert_eq!(client.attributes(fid).unwrap().size, 0);
}

/// A request that is often well formed, about few fids and names.
fn request() -> impl Strategy<Value = (u8, Vec<u8>)> {
    // Each type's fields: a fid, a name, one, or a number of 4 or 8 bytes.
    let shapes = [
        (TWALK, "ff1n"),
        (TLOPEN, "f4"),
        (TLCREATE, "fn444"),
        (TSYMLINK, "fnn4"),
        (TMKNOD, "fn4444"),
        (TMKDIR, "fn44"),
        (TLINK, "ffn"),
        (TRENAME, "ffn"),
        (TRENAMEAT, "fnfn"),
        (TUNLINKAT, "fn4"),
        (TREMOVE, "f"),
        (TCLUNK, "f"),
        (TSETATTR, "f444488888"),
        (TGETATTR, "f8"),
        (TREAD, "f84"),
        (TWRITE, "f8488"),
        (TREADDIR, "f84"),
        (TREADLINK, "f"),
        (TXATTRWALK, "ffn"),
        (TXATTRCREATE, "fn84"),
        (TSTATFS, "f"),
        (TGETLOCK, "f8884n"),
        (255, ""),
    ];
    let names =
        ["f", "d", "up", "to", "new", "..", ".", "", "../outside", "up/f", "outside", ".virtfs_metadata", "user.x"];
    let numbers = [0, 1, 2, 8, 0x200, 0o1002, 0o100755, 0x1ff, 4096, u64::MAX];
    let choices = prop::collection::vec(any::<prop::sample::Index>(), 10);
    (prop::sample::select(shapes.to_vec()), choices, 0..400_usize).prop_map(move |((kind, shape), choices, cut)| {
        let field = |fields: Message, (field, choice): (char, prop::sample::Index)| match field {
            'f' => fields.u32(choice.index(9) as u32),
            'n' => fields.string(choice.get(&names).as_bytes()),
            '1' => fields.u16(1),
            '4' => fields.u32(*choice.get(&numbers) as u32),
            _ => fields.u64(*choice.get(&numbers)),
        };
        let mut fields = shape.chars().zip(choices).fold(message(), field).0;
        fields.truncate(cut);
        (kind, fields)
    })
}

proptest! {
    #![proptest_config(crate::host::seeded(128))]

    #[test]
    fn no_requests_touch_what_is_outside_or_read_only(
        security_model in prop::sample::select(MODELS.to_vec()),
        read_only in prop::bool::weighted(0.3),
        requests in prop::collection::vec(request(), 100..300),
    ) {
        let mut client = furnished(ShareOptions { security_model, read_only, ..Default::default() });
        for path in ["", "f", "d", "up", "to"] {
            client.walk(path).unwrap();
        }
        let writable = if read_only { PathBuf::new() } else { client.host("") };
        let before = fingerprint(client.home.path(), &writable);
        for (kind, fields) in requests {
            let reply = client.call(kind, Message(fields)).unwrap_or_default();
            prop_assert!(!reply.windows(4).any(|bytes| bytes == b"cret"));
        }
        prop_assert_eq!(fingerprint(client.home.path(), &writable), before);
        // The guest may have taken away the permissions that removing the folder needs.
        std::process::Command::new("chmod").args(["-R", "u+rwx"]).arg(client.host("")).status()?;
    }
}
