/* Runs Python code in a libpython that it opens itself: embedding LIBRARY CODE... It starts and
 * ends the interpreter once for each piece of code. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) return puts(dlerror());
    void (*initialize)(void) = dlsym(library, "Py_Initialize");
    int (*run)(const char *) = dlsym(library, "PyRun_SimpleString");
    int (*finalize)(void) = dlsym(library, "Py_FinalizeEx");
    for (int i = 2; i < count; i++) {
        initialize();
        if (run(arguments[i]) || finalize()) return 1;
    }
    return dlclose(library);
}
