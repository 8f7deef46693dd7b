#include <objc/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int cleanups;

__attribute__((objc_root_class))
@interface Parser { Class isa; }
@end

@implementation Parser
+ (int)parse:(const char *)text depth:(int)depth {
    @try {
        if (depth > 0) return [self parse:text depth:depth - 1] + 1;
        if (*text == 'x') @throw class_createInstance(self, 0);
        return atoi(text);
    } @finally {
        cleanups++;
    }
}

+ (int)attempt:(const char *)text {
    @try {
        @synchronized(self) { return [self parse:text depth:3]; }
    } @catch (Parser *error) {
        return -1;
    }
}
@end

int main(int argc, char **argv) {
    int total = 0;
    for (int i = 0; i < 2000; i++) total += [Parser attempt:"12"];
    printf("%d\n", total);
    fflush(stdout);
    if (!strcmp(argv[1], "errors")) total = [Parser attempt:"x"];
    if (!strcmp(argv[1], "overflow")) [Parser parse:"1" depth:1 << 30];
    if (!strcmp(argv[1], "crash")) [Parser parse:"x" depth:3];
    printf("%d %d\n", total, cleanups);
}
