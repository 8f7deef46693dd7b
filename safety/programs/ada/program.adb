with Ada.Command_Line, Ada.Exceptions, Ada.Finalization, Ada.Text_IO, GNAT.Traceback.Symbolic;
use Ada.Text_IO;

procedure Program is
   Cleanups : Integer := 0;

   type Guard is new Ada.Finalization.Limited_Controlled with null record;
   overriding procedure Finalize (Self : in out Guard) is
   begin
      Cleanups := Cleanups + 1;
   end Finalize;

   function Parse (Text : String; Depth : Natural) return Integer with No_Inline is
      Scope : Guard;
   begin
      return (if Depth = 0 then Integer'Value (Text) else Parse (Text, Depth - 1) + 1);
   end Parse;

   function Attempt (Text : String) return Integer is
   begin
      return Parse (Text, 3);
   exception
      when Constraint_Error => return -1;
   end Attempt;

   --  The runtime turns the fault at the end of the stack into an exception, in a signal handler.
   function Descend (Depth : Natural) return Integer with No_Inline is
   begin
      return (if Depth = 0 then 0 else Descend (Depth - 1) / 2 + Cleanups);
   end Descend;

   Scenario : constant String := Ada.Command_Line.Argument (1);
   Total    : Integer := 0;
begin
   for I in 1 .. 2000 loop
      Total := Total + Attempt (I'Image) + Descend (3);
   end loop;
   Put_Line (Total'Image);
   if Scenario = "errors" then
      declare
         task Worker;
         task body Worker is
         begin
            Put_Line (Attempt ("in a task")'Image);
         end Worker;
      begin
         null;
      end;
      Put_Line (Attempt ("x")'Image & Cleanups'Image);
   elsif Scenario = "overflow" then
      begin
         Put_Line (Descend (Natural'Last)'Image);
      exception
         when Error : Storage_Error => Put_Line (Ada.Exceptions.Exception_Name (Error));
      end;
   elsif Scenario = "backtrace" then
      begin
         Put_Line (Parse ("x", 3)'Image);
      exception
         when Error : others => Put_Line (GNAT.Traceback.Symbolic.Symbolic_Traceback (Error));
      end;
   elsif Scenario = "crash" then
      Put_Line (Parse ("x", 3)'Image);
   end if;
end Program;
