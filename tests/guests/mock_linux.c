// Data shaped like a Linux kernel's, for the tests of src/inspect. It never runs. No offset is the real one.
typedef unsigned long word;
typedef struct { long counter; } atomic_long_t;
struct list_head { struct list_head *next, *prev; };
enum maple_type { maple_dense, maple_leaf_64, maple_range_64, maple_arange_64 } used_type;
enum pageflags { PG_locked, PG_uptodate = 5 } used_flag;

struct page { word flags, index, rest; };
struct vm_struct { struct page **pages; };
struct xa_node { unsigned char shift; void *slots[4]; };
struct address_space { struct { void *xa_head; } i_pages; };
struct inode { word i_ino, i_size; };
struct dentry { struct dentry *d_parent; struct { const char *name; } d_name; };
struct vfsmount { struct dentry *mnt_root; };
struct mount { struct mount *mnt_parent; struct dentry *mnt_mountpoint; struct vfsmount mnt; };
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct fs_struct { struct path root; };
struct file { struct inode *f_inode; struct address_space *f_mapping; struct path f_path; };
struct vm_area_struct {
  union { struct { word vm_start, vm_end; }; };
  word vm_flags, vm_pgoff, vm_ops;
  struct file *vm_file;
};
struct maple_range_64 { word parent, pivot[3]; void *slot[4]; } __attribute__((aligned(256)));
struct maple_arange_64 { word pivot[2]; void *slot[3]; } __attribute__((aligned(256)));
struct mm_struct {
  struct { struct { void *ma_root; } mm_mt; word *pgd; };
  word start_stack, start_brk, brk, arg_start, arg_end, saved_auxv[6];
  struct file *exe_file;
};
struct cred { struct { unsigned val; } euid; };
struct signal_struct { struct list_head thread_head; };
struct pt_regs { word epc, x[31], status, cause, orig_a0; };
union thread_union { struct { word free[1024 - 36]; struct pt_regs regs; }; word stack[1024]; };
struct task_struct {
  unsigned narrow : 3, __state, exit_state;
  int pid, tgid;
  char comm[16];
  void *stack;
  struct vm_struct *stack_vm_area;
  struct list_head tasks, thread_node;
  struct task_struct *real_parent;
  const struct cred *real_cred;
  struct mm_struct *mm;
  struct fs_struct *fs;
  struct signal_struct *signal;
  struct { word ra, sp, s[12]; struct { word f[32]; unsigned fcsr; } fstate; } thread;
};
struct prb_desc { atomic_long_t state_var; struct { word begin, next; } text_blk_lpos; };
struct printk_info { word ts_nsec; unsigned short text_len; };
struct printk_ringbuffer {
  struct {
    unsigned count_bits;
    struct prb_desc *descs;
    struct printk_info *infos;
    atomic_long_t head_id, tail_id;
  } desc_ring;
  struct { unsigned size_bits; char *data; } text_data_ring;
};

#define PAGE __attribute__((aligned(4096)))
#define NODE(node, type) ((char *)&node + (type << 3 | 6))

__asm__(".section .head, \"a\"\n.globl _start\n"
        "_start: .dword 0, 0, 0x200000, 0, 0, 0, 0\n.ascii \"RSC\\5\"\n.previous");
const char linux_banner[] = "Linux version " VERSION;
PAGE word swapper_pg_dir[512] = {[510] = 0x80000000 >> 2 | 0xcf};
// The second GiB is a read-only view of RAM, and the fourth is swapped out.
PAGE word pgd[512] = {[1] = 0x80000000 >> 2 | 0x53, [3] = 0x1200};

// The pages after the stack are the file's: a large folio for pages 4 and 5, and page 6, which is still being read.
PAGE struct { union thread_union stack; char cache[3][4096]; } memory = {
    {.regs = {0x10004, {[1] = 0x7000, [9] = -38}, 0, 8, 3}}, {"fourth", "fifth", "garbage"}};
struct page pages[] = {{}, {}, {1 << PG_uptodate, 4}, {}, {0, 6}}, *stack_pages[] = {pages};
struct vm_struct stack_area = {stack_pages};
struct xa_node leaf = {0, {&pages[2], (void *)2, &pages[4], (void *)7}}, top = {2, {0, (char *)&leaf + 2}};
struct address_space cache = {{(char *)&top + 2}};
struct inode inode = {77, 8 * 4096};
struct dentry root = {&root}, usr = {&root, {"usr"}}, usr_root = {&usr_root}, tool = {&usr_root, {"tool"}};
struct mount root_mount = {&root_mount, &root, {&root}}, usr_mount = {&root_mount, &usr, {&usr_root}};
struct fs_struct fs = {{&root_mount.mnt, &root}};
struct file file = {&inode, &cache, {&usr_mount.mnt, &tool}};

struct vm_area_struct text = {{{0x10000, 0x15000}}, 5, 3, 1, &file}, stack = {{{0x20000, 0x22000}}, 3},
                      view = {{{0x40000000, 0x80000000}}, 0x81}, swapped = {{{0xc0000000, 0xc0001000}}, 3};
// The last slot of `low` is stale, and that of `high` holds a count.
struct maple_range_64 low = {0, {0xffff, 0x14fff, 0x1ffff}, {0, &text, 0, &stack}},
                      middle = {0, {0x21fff, 0x3fffffff, 0x7fffffff}, {&stack, 0, &view, 0}},
                      high = {0, {0xc0000fff, -1}, {&swapped, 0, 0, (void *)4}};
struct maple_arange_64 tree = {{0x1ffff, 0xbfffffff}, {NODE(low, 1), NODE(middle, 1), NODE(high, 1)}};
struct mm_struct mm = {{{NODE(tree, 3)}, pgd}, 0x21000, 0, 0, 0x11000, 0x11007, {6, 4096, 31, 0x12000}, &file};

extern struct task_struct init_task, first, second, worker;
const struct cred cred = {{1000}};
struct signal_struct signals = {{&first.thread_node}}, worker_signals = {{&worker.thread_node}};
struct task_struct init_task = {.tasks = {&first.tasks}};
struct task_struct first = {1, 1, 0, 1, 1, "tool", &memory, &stack_area, {&worker.tasks}, {&second.thread_node},
                            &init_task, &cred, &mm, &fs, &signals, {.fstate = {{[3] = 33}, 0x41}}};
struct task_struct second = {0, 0, 0, 9, 1, "helper", .thread_node = {&signals.thread_head}, .mm = &mm,
                             .signal = &signals};
struct task_struct worker = {0, 0x402, 0, 2, 2, "work\033er", .tasks = {&init_task.tasks},
                             {&worker_signals.thread_head}, &first, &cred, .signal = &worker_signals};

// Records 6 to 9: one near the end of the data, one that wraps, one with no text, and one still being written.
char log_data[64] = {[8] = 't', 'w', 'o', '\n', 'l', 'i', 'n', 'e', 's', [48] = 'o', 'l', 'd'};
struct prb_desc descs[] = {{{2UL << 62 | 8}, {3, 3}}, {{9}, {88, 104}},
                           {{2UL << 62 | 6}, {40, 56}}, {{1UL << 62 | 7}, {56, 88}}};
struct printk_info infos[] = {{3000000000, 0}, {0, 4}, {1500000, 3}, {2000001000, 9}};
struct printk_ringbuffer ring = {{2, descs, infos, {9}, {6}}, {6, log_data}}, *prb = &ring;
