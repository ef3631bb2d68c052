"""A QEMU guest with its own kernel and cgroup v2, which runs a command on this machine's files."""

import compileall
import lzma
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
KERNEL_PACKAGE = CHECKOUT / ".venv/guest-kernel"
PAM_PACKAGE = CHECKOUT / ".venv/guest-pam"
SHARED = Path("/tmp/shared")  # In the guest.
# Their order differs between kernels, so each is tried twice. One that is built in has no file.
_MODULES = """
    virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk
    netfs fscache 9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4
"""
_INIT = """#!/busybox sh
/busybox mkdir /bin /host
/busybox --install -s /bin
export PATH=/bin
for module in /modules/* /modules/*; do insmod $module 2>/dev/null; done
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
mkdir /checkout
mount --bind /host{checkout} /checkout
for folder in dev/shm run tmp; do mount -t tmpfs tmpfs /host/$folder; done
mkdir -p /host{checkout} /host/tmp/disk /host/tmp/shared
mount --bind /checkout /host{checkout}
mount -t 9p -o trans=virtio,version=9p2000.L shared /host/tmp/shared
mount -t ext4 /host/dev/vda /host/tmp/disk
chmod 777 /host/tmp/disk
hostname guest
cp /busybox /host/tmp
exec switch_root /host /bin/sh /tmp/shared/command
"""


def missing() -> list[str]:
    programs = [name for name in ("qemu-system-x86_64", "busybox", "mkfs.ext4") if not shutil.which(name)]
    return programs + ([] if KERNEL_PACKAGE.exists() else ["a kernel"])


def _write_initramfs(folder: Path) -> Path:
    tree = folder / "initramfs"
    (tree / "modules").mkdir(parents=True)
    files = {path.name.partition(".")[0]: path for path in KERNEL_PACKAGE.rglob("*.ko*")}
    for order, name in enumerate(_MODULES.split()):
        if path := files.get(name):
            data = path.read_bytes()
            (tree / f"modules/{order:02}.ko").write_bytes(
                lzma.decompress(data) if path.suffix == ".xz" else data
            )
    shutil.copy(shutil.which("busybox") or "", tree)
    (tree / "init").write_text(_INIT.format(checkout=shlex.quote(str(CHECKOUT))))
    (tree / "init").chmod(0o755)
    subprocess.run("busybox find . | busybox cpio -o -H newc >../initrd", shell=True, cwd=tree, check=True)
    return folder / "initrd"


def run_in_guest(argv: Sequence[str | Path], folder: Path, timeout_seconds: float, memory_mib: int) -> str:
    """Gives what it printed. The guest writes only to `folder` (its SHARED), its /tmp and its /tmp/disk."""
    # The guest cannot keep what it compiles, and compiles slowly.
    compileall.compile_dir(CHECKOUT / "daemon", quiet=2)
    slurm_folders = [str(Path(shutil.which(name) or "/usr/bin/_").parent) for name in ("slurmd", "sbatch")]
    (folder / "command").write_text(
        f"export PATH={shlex.quote(':'.join(slurm_folders))}:/usr/sbin:/usr/bin\n"
        "export HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=scripts\n"
        "export OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1\n"
        # NumPy's argsort for AVX2 crashes under Debian 12's QEMU.
        "export NPY_DISABLE_CPU_FEATURES=X86_V3\n"
        f"cd {shlex.quote(str(CHECKOUT))}\n"
        f"scripts/isolated {shlex.join(map(str, argv))} >{SHARED}/stdout\n"
        f"echo $? >{SHARED}/status\n/tmp/busybox poweroff -f\n"
    )
    disk = folder / "disk"
    disk.touch()
    os.truncate(disk, 2 * 2**30)
    subprocess.run(["mkfs.ext4", "-q", disk], check=True)
    [kernel] = KERNEL_PACKAGE.glob("boot/vmlinuz-*")
    share = "local,security_model=none,multidevs=remap"
    qemu = [
        *(
            "qemu-system-x86_64",
            "-m",
            f"{memory_mib}M",
            "-smp",
            "1",
            "-nic",
            "none",
            "-nographic",
            "-no-reboot",
        ),
        *("-accel", "tcg", "-cpu", "max"),
        *("-kernel", str(kernel), "-initrd", str(_write_initramfs(folder))),
        *("-append", "console=ttyS0 quiet panic=-1 no_timer_check"),
        *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
        *("-virtfs", f"{share},path={folder},mount_tag=shared"),
        *("-drive", f"file={disk},format=raw,if=virtio"),
    ]
    with (folder / "console").open("w") as console:
        subprocess.run(
            qemu, stdin=subprocess.DEVNULL, stdout=console, stderr=console, timeout=timeout_seconds
        )
    disk.unlink()
    if not (folder / "status").exists():
        raise RuntimeError(f"the guest failed:\n{(folder / 'console').read_text(errors='replace')[-6000:]}")
    return (folder / "stdout").read_text()


def prepare_cgroups() -> None:
    """In the guest: what systemd would have done."""
    if os.uname().nodename != "guest" or not SHARED.is_dir():
        raise RuntimeError("this changes cgroups and runs out of memory, so it runs only in the guest")
    cgroups = Path("/sys/fs/cgroup")
    (cgroups / "system.slice").mkdir(exist_ok=True)
    for folder in (cgroups, cgroups / "system.slice"):
        # Slurm 22.05 overlooks the last controller in the list, so that must be one which it does not need.
        (folder / "cgroup.subtree_control").write_text("+cpu +cpuset +memory +pids")
