IDENTIFICATION DIVISION.
PROGRAM-ID. totals.
DATA DIVISION.
WORKING-STORAGE SECTION.
01 scenario PIC X(16).
01 i PIC 9(4).
01 total PIC 9(9) VALUE 0.
01 digits.
   05 digit PIC 9 OCCURS 3.
PROCEDURE DIVISION.
    PERFORM add-one VARYING i FROM 1 BY 1 UNTIL i > 2000
    DISPLAY total
    ACCEPT scenario FROM ARGUMENT-VALUE
    EVALUATE scenario
    WHEN "errors"
        COMPUTE i = total * total ON SIZE ERROR DISPLAY "too large" END-COMPUTE
        CALL "missing" ON EXCEPTION DISPLAY "no such program" END-CALL
    WHEN "signal" CALL "raise" USING BY VALUE 15
    WHEN "crash" DISPLAY digit(i)
    END-EVALUATE
    STOP RUN.
add-one.
    COMPUTE total = total + i / 3.
