//! What a well-behaved client can do.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn files_are_made_written_cut_and_read_in_every_model() {
    for model in MODELS {
        let mut client = Client::new(model);
        client.mkdir("", "d").unwrap();
        let fid = client.create("d", "f", 0o666).unwrap();
        client.write(fid, 2, b"hello").unwrap();
        assert_eq!(fs::read(client.host("d/f")).unwrap(), b"\0\0hello");
        assert_eq!((client.read(fid, 3).unwrap(), client.read(fid, 9).unwrap()), (b"ello".into(), vec![]));
        assert_eq!([client.stat("d").unwrap().mode, client.stat("d f").unwrap().mode], [0o40775, 0o100666]);

        let unopened = client.walk("d .. .. d . f").unwrap();
        client.set(unopened, 0x129, 0o4750).unwrap();
        let (seen, host) = (client.attributes(fid).unwrap(), fs::metadata(client.host("d/f")).unwrap());
        assert_eq!((seen.mode, seen.size, host.mtime(), host.mtime_nsec()), (0o104750, 3, 1_000_000_000, 5));
        assert_eq!(host.mode(), if model.is_mapped() { 0o100600 } else { seen.mode });

        let appending = client.open("d f", 0o2001).unwrap();
        client.write(appending, 0, b"!").unwrap();
        assert_eq!((client.read(fid, 0).unwrap(), client.read(appending, 0)), (b"\0\0h!".into(), Err(Errno::BADF)));
        let again = client.entry("d", "f").unwrap();
        assert_eq!(client.call(TLCREATE, again.u32(OPEN_EXCLUSIVE).u32(0).u32(NO_ID)), Err(Errno::EXIST));

        client.symlink("link", "/any/where").unwrap();
        let link = client.walk("link").unwrap();
        assert_eq!(client.call(TREADLINK, message().u32(link)).unwrap()[2..], *b"/any/where");
        assert_eq!(client.attributes(link).unwrap().mode, 0o120777);
        assert_eq!(client.host("link").is_symlink(), !model.is_mapped());
        assert_eq!(client.list(""), [".", "..", "d", "link"]);
        assert_eq!(client.unlink("", "d", 0x200), Err(Errno::NOTEMPTY));
        // Unless it is root's, a write makes the host clear the set-user-id bit.
        assert_eq!(client.stat("d f").unwrap().mode & !0o4000, 0o100750);
        client.unlink("d", "f", 0).unwrap();
        client.unlink("", "d", 0x200).unwrap();
        client.call(TREMOVE, message().u32(link)).unwrap();
        assert_eq!(client.list(""), [".", ".."]);
    }
}

#[test]
fn mapped_models_keep_owners_and_devices_in_qemus_formats() {
    for model in [SecurityModel::MappedXattr, SecurityModel::MappedFile] {
        let mut client = Client::new(model);
        client.attach(99, 1000);
        client.call(TMKNOD, message().u32(99).string(b"null").u32(0o20666).u32(1).u32(3).u32(5)).unwrap();
        assert!(client.host("null").is_file());
        if model == SecurityModel::MappedFile {
            let record = fs::read_to_string(client.host(".virtfs_metadata/null")).unwrap();
            assert_eq!(record, "virtfs.uid=1000\nvirtfs.gid=5\nvirtfs.mode=8630\nvirtfs.rdev=259\n");
            assert_eq!(client.walk(".virtfs_metadata"), Err(Errno::NOENT));
            assert_eq!(client.mkdir("", ".virtfs_metadata_root"), Err(Errno::INVAL));
        } else {
            let mut uid = [0; 4];
            rustix::fs::getxattr(client.host("null"), "user.virtfs.uid", &mut uid).unwrap();
            assert_eq!(u32::from_le_bytes(uid), 1000);
        }
        client.mkdir("", "d").unwrap();
        client.rename(["", "null"], ["d", "moved"]).unwrap();
        let moved = client.walk("d moved").unwrap();
        client.call(TLINK, message().u32(ROOT).u32(moved).string(b"twin")).unwrap();
        client.set(moved, 0x4, 0).unwrap();
        assert_eq!(client.stat("twin"), Ok(Attributes { mode: 0o20666, uid: 1000, gid: 1234, size: 0 }));
        client.set(ROOT, 0x2, 0).unwrap();
        assert_eq!((client.stat("").unwrap().uid, client.list("").len()), (1234, 4));
    }
}

#[test]
fn only_passthrough_reports_an_owner_that_the_host_refuses() {
    let [none, passthrough] = [SecurityModel::None, SecurityModel::Passthrough].map(|model| {
        let mut client = Client::new(model);
        let fid = client.create("", "f", 0o644).unwrap();
        (client.set(fid, 0x2, 0).is_ok(), fs::metadata(client.host("f")).unwrap().uid() == 1234)
    });
    assert_eq!((none, passthrough.0), ((true, passthrough.1), passthrough.1));
}

#[test]
fn fids_follow_renames_and_outlast_removal() {
    let mut client = Client::new(SecurityModel::None);
    for name in ["a", "a.b", "ab"] {
        client.mkdir("", name).unwrap();
        let fid = client.create(name, "f", 0o644).unwrap();
        client.write(fid, 0, name.as_bytes()).unwrap();
    }
    let fids = ["a f", "a.b f", "ab f"].map(|path| client.walk(path).unwrap());
    let replaced = client.open("ab f", READ_WRITE).unwrap();
    client.rename(["", "a"], ["", "z"]).unwrap();
    client.rename(["z", "f"], ["z", "f"]).unwrap();
    client.rename(["a.b", "f"], ["ab", "f"]).unwrap();
    assert_eq!(fids.map(|fid| client.attributes(fid).unwrap().size), [1, 3, 2]);
    client.set(fids[2], 0x8, 0).unwrap();
    assert_eq!(
        (client.read(replaced, 0).unwrap(), fs::read(client.host("ab/f")).unwrap()),
        (b"ab\0".into(), b"a.b".into())
    );
}

#[test]
fn a_long_directory_is_listed_once() {
    let mut client = Client::new(SecurityModel::None);
    let names: Vec<_> = (100..700).map(|n| format!("{n}{}", "x".repeat(n % 60))).collect();
    names.iter().for_each(|name| fs::write(client.host(name), "").unwrap());
    assert_eq!(client.list("")[2..], names);
}

#[test]
fn user_attributes_pass_and_the_hosts_own_do_not() {
    let mut client = Client::new(SecurityModel::MappedXattr);
    client.create("", "f", 0o644).unwrap();
    client.set_xattr("f", "user.colour", b"red", 0).unwrap();
    assert_eq!(
        (client.xattr("f", "user.colour").unwrap(), client.xattr("f", "").unwrap()),
        (b"red".into(), b"user.colour\0".into())
    );
    for name in ["user.virtfs.mode", "security.capability", "trusted.x"] {
        assert_eq!(
            [client.xattr("f", name), client.set_xattr("f", name, b"x", 0)],
            [const { Err(Errno::OPNOTSUPP) }; 2]
        );
    }
    // A value that the client leaves unfinished does not replace the old one.
    let fid = client.walk("f").unwrap();
    client.call(TXATTRCREATE, message().u32(fid).string(b"user.colour").u64(4).u32(0)).unwrap();
    client.write(fid, 0, b"bl").unwrap();
    assert_eq!(client.call(TCLUNK, message().u32(fid)), Err(Errno::INVAL));
    assert_eq!(client.xattr("f", "user.colour").unwrap(), b"red");
    client.set_xattr("f", "user.colour", b"", 2).unwrap();
    client.set_xattr("f", "system.posix_acl_access", b"acl", 0).unwrap();
    assert_eq!(client.xattr("f", "").unwrap(), b"system.posix_acl_access\0");
}

#[test]
fn a_saved_session_goes_on_in_another_folder() {
    let (mut first, mut second) = (Client::new(SecurityModel::None), Client::new(SecurityModel::None));
    let fid = first.create("", "f", 0o644).unwrap();
    fs::write(second.host("f"), "kept").unwrap();
    second.session.restore(first.session.state()).unwrap();
    second.next_fid = first.next_fid;
    assert_eq!(second.session.state(), first.session.state());
    second.unlink("", "f", 0).unwrap();
    assert_eq!(second.read(fid, 0).unwrap(), b"kept");
}
