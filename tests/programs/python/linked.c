/* A program that is linked to libpython. Built without -fPIE, it gets its own copy of PyCode_Type,
 * which the library then uses in place of the one that it defines. */
extern char PyCode_Type[];
int Py_BytesMain(int count, char **arguments);

int main(int count, char **arguments) { return *PyCode_Type ? Py_BytesMain(count, arguments) : 1; }
