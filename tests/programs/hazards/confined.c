/* Programs that confine themselves, and then go on allocating. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../common.h"

KEEP static void *leak(void *unused) {
    used(malloc(777));
    return unused;
}

/* Allocates once from each of 2^depth different stacks. */
KEEP static void branch(int depth) {
    if (!depth) return free(used(malloc(100)));
    branch(depth - 1);
    branch(depth - 1);
    used(NULL);
}

static void wait_for_success(void) {
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static void worker(char **arguments) {
    const char *how = arguments[0];
    free(used(malloc(10)));
    if (fork()) return wait_for_success();
    if (strcmp(how, "chroot") == 0) CHECK(chroot(arguments[1]) == 0 && chdir("/") == 0);
    if (strcmp(how, "nofile") == 0) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0}) == 0);
    if (strcmp(how, "fsize") == 0) CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0}) == 0);
    if (strcmp(how, "setuid") == 0) CHECK(setuid(65534) == 0);
    for (int i = 0; i < 10; i++) used(malloc(1 << 20));
}

/* What glibc needs for malloc, threads and fork. The agent needs much more. */
static const int own_calls[] = {
    SYS_read,  SYS_write, SYS_exit, SYS_exit_group,      SYS_brk,      SYS_clone,     SYS_clone3,
    SYS_wait4, SYS_futex, SYS_rseq, SYS_set_robust_list, SYS_mprotect, SYS_getrandom,
};

/* The agent calls these too, but mostly with other arguments. */
static void allow_as_glibc_calls_them(scmp_filter_ctx filter) {
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_mmap, 1, SCMP_A2(SCMP_CMP_EQ, 0));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_munmap, 0);
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_madvise, 1, SCMP_A2(SCMP_CMP_EQ, 4));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_rt_sigprocmask, 1, SCMP_A0(SCMP_CMP_LE, 2));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_rt_sigaction, 0);
}

static void allow_only_own_calls(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    for (size_t i = 0; i < sizeof own_calls / sizeof *own_calls; i++)
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, own_calls[i], 0);
    allow_as_glibc_calls_them(filter);
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    CHECK(seccomp_load(filter) == 0);
    seccomp_release(filter);
}

static void with_libseccomp(char **depth) {
    allow_only_own_calls();
    branch(atoi(*depth));
    leak(NULL);
    in_threads(4, leak);
}

static void forks_under_filter(NO_ARGUMENTS) {
    allow_only_own_calls();
    if (fork()) return wait_for_success();
    leak(NULL);
}

static void *branch_until(void *told_to_stop) {
    while (!*(atomic_bool *)told_to_stop) in_threads(1, leak);
    return NULL;
}

/* The other thread keeps the agent making system calls while the filter arrives. */
static void beside_a_busy_thread(NO_ARGUMENTS) {
    atomic_bool told_to_stop = false;
    pthread_t thread;
    pthread_create(&thread, NULL, branch_until, &told_to_stop);
    allow_only_own_calls();
    branch(8);
    told_to_stop = true;
    pthread_join(thread, NULL);
}

/* Installs a filter that kills for one call, through the named function. */
static void forbid(const char *function, const char *number) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)atoi(number), 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (strcmp(function, "prctl") == 0)
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    else if (strcmp(function, "syscall-prctl") == 0)
        CHECK(syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    else
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0);
}

static void forbids_one(char **arguments) {
    forbid(arguments[0], arguments[1]);
    branch(14);
    leak(NULL);
    if (fork()) return wait_for_success();
    leak(NULL);
}

static void launches(char **arguments) {
    forbid("prctl", arguments[0]);
    execv(arguments[1], arguments + 1);
    CHECK(!"exec");
}

/* The kernel refuses each of these, so the agent must carry on as before. */
static void bad_requests(NO_ARGUMENTS) {
    struct sock_filter never_returns = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 1 << 20);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (void *)8) == -1 && errno == EFAULT);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, (void *)8}) == -1);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &never_returns}) ==
              -1 &&
          errno == EINVAL);
    branch(14);
}

static void strict(NO_ARGUMENTS) {
    free(used(malloc(8)));
    leak(NULL);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) exit(77);
    branch(12);
    syscall(SYS_exit, 0);
}

SCENARIOS(SCENARIO(worker), SCENARIO(with_libseccomp), SCENARIO(forks_under_filter),
          SCENARIO(beside_a_busy_thread), SCENARIO(forbids_one), SCENARIO(launches),
          SCENARIO(bad_requests), SCENARIO(strict))
