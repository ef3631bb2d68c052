"""Has pam_slurm_adopt move this process into the user's job, as sshd does, and runs a command there.

adopt.py PAM_FOLDER USER COMMAND...
"""

import ctypes
import os
import pwd
import sys
import time

PAM_RHOST = 4

folder, user, *command = sys.argv[1:]
pam = ctypes.CDLL("libpam.so.0", ctypes.RTLD_GLOBAL)
handle, conversation = ctypes.c_void_p(), (ctypes.c_void_p * 2)()
assert pam.pam_start_confdir(b"sshd", user.encode(), conversation, folder.encode(), ctypes.byref(handle)) == 0
pam.pam_set_item(handle, PAM_RHOST, b"127.0.0.1")
assert pam.pam_acct_mgmt(handle, 0) == 0
time.sleep(1)  # sshd has a session to open, and a client to hear from.
os.setgid(pwd.getpwnam(user).pw_gid)
os.setuid(pwd.getpwnam(user).pw_uid)
os.execv(command[0], command)
