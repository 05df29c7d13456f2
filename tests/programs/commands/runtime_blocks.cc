/* Uses parts of the C and C++ runtimes that allocate, to test which blocks count as lost.
 *
 * `runtime_blocks clean NAME...` uses the named parts correctly, so whatever stays allocated is the
 * runtime's own. `runtime_blocks leaky NAME...` forgets to release something that the runtime
 * handed out. Without names, either lists the names that it knows. */
#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <glob.h>
#include <grp.h>
#include <iconv.h>
#include <ifaddrs.h>
#include <libintl.h>
#include <mntent.h>
#include <netdb.h>
#include <pwd.h>
#include <regex.h>
#include <search.h>
#include <signal.h>
#include <wchar.h>

#include <clocale>
#include <ctime>
#include <fstream>
#include <future>
#include <iostream>
#include <locale>
#include <map>
#include <sstream>
#include <thread>

#include "../common.h"

struct use {
    const char *name;
    void (*act)();
};

static void *idle(void *) {
    for (;;) pause();
}

static void nothing() {}

static const use clean[] = {
    {"stdio", [] { printf("%d\n", getchar()), ungetc('a', stdin), ungetc('b', stdin); }},
    /* libc keeps a list of the open streams, so one that is never closed stays reachable. */
    {"open_streams", [] { used(fopen("/dev/null", "r")), used(tmpfile()); }},
    {"setvbuf", [] { setvbuf(stderr, nullptr, _IOLBF, 0), fputs("\n", stderr); }},
    {"file", [] { fclose(fopen("/dev/null", "r")), pclose(popen("true", "r")); }},
    {"wide", [] { setlocale(LC_ALL, "C.UTF-8"), fwprintf(stdout, L"%ls\n", L"é"); }},
    {"iostream", [] { std::ios::sync_with_stdio(false), std::cout << 1.5 << std::endl; }},
    {"iword", [] { std::cout.iword(100) = 1; }},
    {"exception",
     [] {
         try {
             throw std::runtime_error("a message that is too long to be held in place");
         } catch (const std::exception &) {}
     }},
    {"threads", [] { std::thread(nothing).join(), std::async(std::launch::async, nothing).get(); }},
    {"thread_local",
     [] {
         static thread_local std::string text(100, 'x');
         std::thread([] { used(text.data()); }).join(), used(text.data());
     }},
    {"idle_thread",
     [] {
         pthread_t thread;
         pthread_create(&thread, nullptr, idle, nullptr), pthread_detach(thread);
     }},
    {"idle_std_thread", [] { std::thread(idle, nullptr).detach(); }},
    {"pthread_exit", [] { in_threads(1, [](void *) -> void * { pthread_exit(nullptr); }); }},
    {"keys",
     [] {
         pthread_key_t key;
         for (int i = 0; i < 40; i++) pthread_key_create(&key, nullptr);
         pthread_setspecific(key, &key);
     }},
    {"handlers",
     [] {
         for (int i = 0; i < 100; i++)
             atexit(nothing), at_quick_exit(nothing), pthread_atfork(nothing, nothing, nothing);
     }},
    {"timer",
     [] {
         sigevent event = {};
         event.sigev_notify = SIGEV_THREAD, event.sigev_notify_function = [](sigval) {};
         timer_t timer;
         timer_create(CLOCK_MONOTONIC, &event, &timer), timer_delete(timer);
     }},
    {"setlocale", [] { setlocale(LC_ALL, "C.UTF-8"), mblen("é", 2), localeconv(); }},
    {"newlocale", [] { freelocale(newlocale(LC_ALL_MASK, "C.UTF-8", nullptr)); }},
    {"global_locale",
     [] {
         std::locale::global(std::locale("C.UTF-8"));
         std::cout.imbue(std::locale()), std::cout << 1234567 << 1.5 << '\n';
     }},
    {"gettext",
     [] {
         setlocale(LC_ALL, "C.UTF-8"), bindtextdomain("a", "/tmp"), textdomain("a");
         bind_textdomain_codeset("a", "UTF-8"), used(gettext("b"));
     }},
    {"strerror", [] { used(strerror(2)), used(strerror(9999)), used(strsignal(99)); }},
    {"iconv", [] { iconv_close(iconv_open("UTF-16", "ISO-8859-2")); }},
    {"localtime",
     [] {
         time_t now = time(nullptr);
         used(localtime(&now));
     }},
    {"localtime_r",
     [] {
         time_t now = time(nullptr);
         tm parts;
         setenv("TZ", "Europe/Paris", 1), used(localtime_r(&now, &parts));
     }},
    {"gmtime",
     [] {
         time_t now = time(nullptr);
         used(gmtime(&now));
     }},
    {"ctime",
     [] {
         time_t now = time(nullptr);
         used(ctime(&now));
     }},
    {"mktime",
     [] {
         tm parts = {};
         char text[64];
         mktime(&parts), strftime(text, sizeof text, "%F %Z", &parts);
     }},
    {"tzset", [] { setenv("TZ", "EST5EDT", 1), tzset(); }},
    {"environment", [] { setenv("A", "b", 1), putenv(const_cast<char *>("C=d")); }},
    {"dlclose", [] { dlclose(dlopen("libresolv.so.2", RTLD_NOW)); }},
    {"dlopen", [] { used(dlopen("libutil.so.1", RTLD_LAZY | RTLD_GLOBAL)); }},
    {"dlerror", [] { dlopen("missing.so", RTLD_NOW), dlerror(), dlsym(RTLD_DEFAULT, "missing"); }},
    {"backtrace",
     [] {
         void *frames[4];
         backtrace(frames, 4);
     }},
    {"users", [] { getpwnam("root"), getpwnam("no such"), getpwuid(0), getlogin(); }},
    {"groups",
     [] {
         gid_t groups[64];
         int count = 64;
         getgrgid(0), getgrnam("no such"), getgrouplist("root", 0, groups, &count);
     }},
    {"all_users",
     [] {
         while (getpwent()) {}
         endpwent();
     }},
    {"hosts",
     [] {
         addrinfo *found;
         if (!getaddrinfo("localhost", "http", nullptr, &found)) freeaddrinfo(found);
     }},
    {"old_hosts", [] { gethostbyname("localhost"), getservbyname("http", "tcp"); }},
    {"mounts",
     [] {
         FILE *mounts = setmntent("/proc/mounts", "r");
         getmntent(mounts), endmntent(mounts);
     }},
    {"regex",
     [] {
         regex_t pattern;
         setlocale(LC_ALL, "C.UTF-8"), regcomp(&pattern, "[a-z]+", REG_EXTENDED);
         regexec(&pattern, "abc", 0, nullptr, 0), regfree(&pattern);
     }},
    {"glob",
     [] {
         glob_t found;
         glob("~root", GLOB_TILDE, nullptr, &found), globfree(&found);
     }},
};

static int leaky_order(const void *, const void *) { return !used(malloc(8)); }

static const use leaky[] = {
    {"strdup", [] { used(strdup("text")); }},
    {"asprintf",
     [] {
         char *text;
         CHECK(asprintf(&text, "%d", 1) > 0);
     }},
    {"getline",
     [] {
         char *line = nullptr;
         size_t room = 0;
         CHECK(getline(&line, &room, stdin));
     }},
    {"scanf",
     [] {
         char *word;
         CHECK(sscanf("word", "%ms", &word));
     }},
    {"memstream",
     [] {
         char *text;
         size_t size;
         FILE *stream = open_memstream(&text, &size);
         fprintf(stream, "%20000d", 1), fclose(stream);
     }},
    {"opendir", [] { used(opendir("/")); }},
    {"fdopendir", [] { used(fdopendir(dirfd(opendir("/")))); }},
    {"scandir",
     [] {
         dirent **names;
         CHECK(scandir("/", &names, nullptr, nullptr) > 0);
     }},
    {"realpath", [] { used(realpath("/", nullptr)); }},
    {"getcwd", [] { used(getcwd(nullptr, 0)); }},
    {"getaddrinfo",
     [] {
         addrinfo *found;
         CHECK(!getaddrinfo("127.0.0.1", "80", nullptr, &found));
     }},
    {"getifaddrs",
     [] {
         ifaddrs *found;
         getifaddrs(&found);
     }},
    {"regcomp",
     [] {
         regex_t pattern;
         regcomp(&pattern, "a+", REG_EXTENDED);
     }},
    {"glob",
     [] {
         glob_t found;
         glob("/*", 0, nullptr, &found);
     }},
    {"tsearch",
     [] {
         void *root = nullptr;
         tsearch("a", &root, leaky_order);
     }},
    {"iconv_open", [] { used(iconv_open("UTF-16", "UTF-8")); }},
    {"newlocale", [] { used(newlocale(LC_ALL_MASK, "C.UTF-8", nullptr)); }},
    {"backtrace_symbols",
     [] {
         void *frames[4];
         used(backtrace_symbols(frames, backtrace(frames, 4)));
     }},
    {"callback",
     [] {
         int pair[2] = {};
         qsort(pair, 2, sizeof *pair, leaky_order);
     }},
    {"at_exit", [] { atexit([] { used(malloc(8)); }); }},
    {"in_thread", [] { std::thread([] { used(strdup("text")); }).join(); }},
    {"string", [] { used(&(new std::string)->append(100, 'x')); }},
    {"ofstream", [] { used(new std::ofstream("/dev/null")); }},
    {"unjoined_threads",
     [] {
         pthread_attr_t small;
         pthread_t thread;
         pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 17);
         for (int i = 0; i < 100; i++)
             pthread_create(&thread, &small, [](void *none) { return none; }, nullptr);
         usleep(100000);
     }},
};

template <size_t count> static int act(const use (&uses)[count], char **names) {
    for (const use &each : uses) {
        if (!*names) puts(each.name);
        for (char **name = names; *name; name++)
            if (!strcmp(*name, each.name)) each.act();
    }
    return 0;
}

int main(int, char **arguments) {
    return strcmp(arguments[1], "clean") ? act(leaky, arguments + 2) : act(clean, arguments + 2);
}
