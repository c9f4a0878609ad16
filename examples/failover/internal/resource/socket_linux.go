package resource

import "syscall"

const sockCloexec = syscall.SOCK_CLOEXEC
