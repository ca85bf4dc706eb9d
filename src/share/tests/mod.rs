//! A client that speaks to a session as Linux does, and what it sees.

mod bounds;
mod files;

use std::path::PathBuf;

use rustix::io::Errno;

use super::wire::*;
use super::*;

const MODELS: [SecurityModel; 4] =
    [SecurityModel::None, SecurityModel::Passthrough, SecurityModel::MappedXattr, SecurityModel::MappedFile];
const ROOT: u32 = 0;
const READ_WRITE: u32 = 2;
const NO_ID: u32 = u32::MAX;

type Outcome<T = Vec<u8>> = Result<T, Errno>;

struct Client {
    session: Session,
    /// The folder is `shared` in here.
    home: tempfile::TempDir,
    next_fid: u32,
}

#[derive(Debug, PartialEq, Eq)]
struct Attributes {
    mode: u32,
    uid: u32,
    gid: u32,
    size: u64,
}

impl Client {
    fn new(security_model: SecurityModel) -> Self {
        Self::with(ShareOptions { security_model, ..Default::default() })
    }

    fn with(options: ShareOptions) -> Self {
        // The temporary folder may be on a file system without extended attributes.
        let home = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let path = home.path().join("shared");
        std::fs::create_dir(&path).unwrap();
        let mut client = Self { session: Session::open(&ShareOptions { path, ..options }).unwrap(), home, next_fid: 1 };
        client.call(TVERSION, message().u32(8192).string(b"9P2000.L")).unwrap();
        client.attach(ROOT, NO_ID);
        client
    }

    fn host(&self, path: &str) -> PathBuf {
        self.home.path().join("shared").join(path)
    }

    /// The reply's fields.
    fn call(&mut self, kind: u8, fields: Message) -> Outcome {
        let mut request = message().u32((HEADER_LEN + fields.0.len()) as u32).u8(kind).u16(77).bytes(&fields.0).0;
        let mut reply = vec![0; 9000];
        let len =
            Buffer::of_bytes(&mut request, |request| Buffer::of_bytes(&mut reply, |r| self.session.serve(request, r)));
        let mut fields = Fields(&reply[..len]);
        let (size, reply_kind, tag) = (fields.u32().unwrap(), fields.u8().unwrap(), fields.u16().unwrap());
        assert_eq!((size as usize, tag), (len, 77));
        if reply_kind == TLERROR + 1 {
            return Err(Errno::from_raw_os_error(fields.u32().unwrap() as i32));
        }
        assert_eq!(reply_kind, kind + 1);
        Ok(fields.0.to_vec())
    }

    fn attach(&mut self, fid: u32, uid: u32) {
        self.call(TATTACH, message().u32(fid).u32(NO_ID).string(b"").string(b"").u32(uid)).unwrap();
    }

    /// A new fid for a path, whose names are cut at spaces.
    fn walk(&mut self, path: &str) -> Outcome<u32> {
        self.next_fid += 1;
        let fid = self.next_fid;
        self.call(TWALK, message().u32(ROOT).u32(fid).u16(0))?;
        for name in path.split_whitespace() {
            self.call(TWALK, message().u32(fid).u32(fid).u16(1).string(name.as_bytes()))?;
        }
        Ok(fid)
    }

    fn open(&mut self, path: &str, flags: u32) -> Outcome<u32> {
        let fid = self.walk(path)?;
        self.call(TLOPEN, message().u32(fid).u32(flags)).map(|_| fid)
    }

    /// The fields that name an entry of a directory.
    fn entry(&mut self, parent: &str, name: &str) -> Outcome<Message> {
        Ok(message().u32(self.walk(parent)?).string(name.as_bytes()))
    }

    fn create(&mut self, parent: &str, name: &str, mode: u32) -> Outcome<u32> {
        let entry = self.entry(parent, name)?;
        self.call(TLCREATE, entry.u32(READ_WRITE | OPEN_TRUNCATE).u32(mode).u32(NO_ID)).map(|_| self.next_fid)
    }

    fn mkdir(&mut self, parent: &str, name: &str) -> Outcome {
        let entry = self.entry(parent, name)?;
        self.call(TMKDIR, entry.u32(0o775).u32(NO_ID))
    }

    fn symlink(&mut self, name: &str, target: &str) -> Outcome {
        let entry = self.entry("", name)?;
        self.call(TSYMLINK, entry.string(target.as_bytes()).u32(NO_ID))
    }

    fn rename(&mut self, from: [&str; 2], to: [&str; 2]) -> Outcome {
        let (from, to) = (self.entry(from[0], from[1])?, self.entry(to[0], to[1])?);
        self.call(TRENAMEAT, from.bytes(&to.0))
    }

    fn unlink(&mut self, parent: &str, name: &str, flags: u32) -> Outcome {
        let entry = self.entry(parent, name)?;
        self.call(TUNLINKAT, entry.u32(flags))
    }

    fn read(&mut self, fid: u32, offset: u64) -> Outcome {
        Ok(self.call(TREAD, message().u32(fid).u64(offset).u32(u32::MAX))?[4..].to_vec())
    }

    fn write(&mut self, fid: u32, offset: u64, data: &[u8]) -> Outcome {
        self.call(TWRITE, message().u32(fid).u64(offset).u32(data.len() as u32).bytes(data))
    }

    fn attributes(&mut self, fid: u32) -> Outcome<Attributes> {
        let reply = self.call(TGETATTR, message().u32(fid).u64(!0))?;
        assert_eq!(reply.len(), 153);
        let (mut ids, size) = (Fields(&reply[21..]), Fields(&reply[49..]).u64().unwrap());
        Ok(Attributes { mode: ids.u32().unwrap(), uid: ids.u32().unwrap(), gid: ids.u32().unwrap(), size })
    }

    fn stat(&mut self, path: &str) -> Outcome<Attributes> {
        let fid = self.walk(path)?;
        self.attributes(fid)
    }

    /// Offers this mode, id 1234 as owner and group, a size of 3, and times in 2001.
    fn set(&mut self, fid: u32, valid: u32, mode: u32) -> Outcome {
        let fields = message().u32(fid).u32(valid).u32(mode).u32(1234).u32(1234).u64(3);
        self.call(TSETATTR, fields.u64(1_000_000_000).u64(0).u64(1_000_000_000).u64(5))
    }

    fn set_xattr(&mut self, path: &str, name: &str, value: &[u8], flags: u32) -> Outcome {
        let fid = self.walk(path)?;
        self.call(TXATTRCREATE, message().u32(fid).string(name.as_bytes()).u64(value.len() as u64).u32(flags))?;
        self.write(fid, 0, value)?;
        self.call(TCLUNK, message().u32(fid))
    }

    fn xattr(&mut self, path: &str, name: &str) -> Outcome {
        let fid = self.walk(path)?;
        self.next_fid += 1;
        self.call(TXATTRWALK, message().u32(fid).u32(self.next_fid).string(name.as_bytes()))?;
        self.read(self.next_fid, 0)
    }

    /// The sorted names in a directory, read a few at a time.
    fn list(&mut self, path: &str) -> Vec<String> {
        let (fid, mut offset, mut names) = (self.open(path, 0).unwrap(), 0, Vec::new());
        loop {
            let reply = self.call(TREADDIR, message().u32(fid).u64(offset).u32(100)).unwrap();
            let mut entries = Fields(&reply[4..]);
            if entries.0.is_empty() {
                names.sort();
                return names;
            }
            while entries.bytes(13).is_ok() {
                (offset, _) = (entries.u64().unwrap(), entries.u8());
                names.push(String::from_utf8(entries.string().unwrap().to_vec()).unwrap());
            }
        }
    }
}
